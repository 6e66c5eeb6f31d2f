/* What all generated code shares. It uses compiler features where they exist, and assumes two's complement
 * integers whose right shift keeps the sign. */
#ifndef ALOHAC_H
#define ALOHAC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if __STDC_HOSTED__ || !defined(__hexagon__)
#include <math.h>
#include <string.h>
#else
void *memcpy(void *to, const void *from, size_t bytes);
void *memset(void *to, int value, size_t bytes);
#endif

#if defined(__GNUC__)
#define ALOHAC_INLINE static inline __attribute__((always_inline, unused))
#define ALOHAC_NOINLINE __attribute__((noinline))
#ifdef __x86_64__ /* whose ABI lets other files take an array's alignment to be 16 */
#define ALOHAC_ALIGNED(bytes) __attribute__((aligned((bytes) < 16 ? 16 : (bytes))))
#else
#define ALOHAC_ALIGNED(bytes) __attribute__((aligned(bytes)))
#endif
#define ALOHAC_SECTION(name) __attribute__((section(name)))
/* Hides where a pointer came from. With few registers, one pointer and fixed offsets beat what optimisers make. */
#define ALOHAC_PIN(pointer) __asm__ volatile("" : "+r"(pointer) : : "memory")
#else
#define ALOHAC_PIN(pointer) (void)0
#define ALOHAC_INLINE static inline
#define ALOHAC_NOINLINE
#define ALOHAC_ALIGNED(bytes) /* alignment only affects speed */
#endif

/* Shares the loop that follows among threads, if the project is built with OpenMP. */
#ifdef _OPENMP
#define ALOHAC_PRAGMA(words) _Pragma(#words)
#define ALOHAC_PARALLEL(threads) ALOHAC_PRAGMA(omp parallel for num_threads(threads))
#else
#define ALOHAC_PARALLEL(threads)
#endif

#if defined(__GNUC__) && !defined(_WIN32)
#define ALOHAC_INTERNAL __attribute__((visibility("hidden")))
#else
#define ALOHAC_INTERNAL
#endif

ALOHAC_INLINE uint32_t alohac_f32_bits(float x) { return (union { float x; uint32_t bits; }){x}.bits; }
ALOHAC_INLINE float alohac_bits_f32(uint32_t bits) { return (union { uint32_t bits; float x; }){bits}.x; }
ALOHAC_INLINE uint64_t alohac_f64_bits(double x) { return (union { double x; uint64_t bits; }){x}.bits; }
ALOHAC_INLINE double alohac_bits_f64(uint64_t bits) { return (union { uint64_t bits; double x; }){bits}.x; }

ALOHAC_INLINE int32_t alohac_mul_high(int32_t a, int32_t b) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32)
    __asm__("smmul %0, %1, %2" : "=r"(a) : "r"(a), "r"(b)); /* compilers take a register, or three instructions, more */
    return a;
#else
    return (int32_t)((int64_t)a * b >> 32);
#endif
}

ALOHAC_INLINE int32_t alohac_mul_high_add(int32_t a, int32_t b, int32_t sum) {
#if defined(__GNUC__) && defined(__ARM_FEATURE_SIMD32)
    __asm__("smmla %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(sum));
    return a;
#else
    return (int32_t)((uint32_t)alohac_mul_high(a, b) + (uint32_t)sum);
#endif
}

/* Reads a table at a clamped index, whose low `bits` interpolate. The entry after the last must exist. */
ALOHAC_INLINE int32_t alohac_lookup(const int16_t *table, int32_t index, int32_t last, int bits) {
    index = index < 0 ? 0 : index > last ? last : index;
    const int32_t below = table[index >> bits], above = table[(index >> bits) + 1];
    return below + (((above - below) * (index & ((1 << bits) - 1)) + (1 << bits >> 1)) >> bits);
}

#if defined(__APPLE__)
#define ALOHAC_ASM_BEGIN(name, section) \
    ".const\n.balign 128\n.globl _" name "\n.private_extern _" name "\n_" name ":\n"
#define ALOHAC_ASM_END ".text\n"
#elif defined(_WIN32)
#define ALOHAC_ASM_BEGIN(name, section) ".section .rdata,\"dr\"\n.balign 128\n.globl " name "\n" name ":\n"
#define ALOHAC_ASM_END ".text\n"
#else
#define ALOHAC_ASM_BEGIN(name, section) \
    ".pushsection " section ",\"a\"\n.balign 128\n.globl " name "\n.hidden " name "\n" name ":\n"
#define ALOHAC_ASM_END ".popsection\n"
#endif

/* Defines the constant `symbol` as part of a little-endian file, which the assembler reads. */
#define ALOHAC_EMBED(symbol, section, file, offset, bytes) \
    __asm__(ALOHAC_ASM_BEGIN(#symbol, section) ".incbin \"" file "\"," #offset "," #bytes "\n" ALOHAC_ASM_END)

#endif
