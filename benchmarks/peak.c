/* Multiply-accumulates from registers alone, in enough independent chains to fill every port of an x86 core.
   Each function returns how many it did. */
#include <immintrin.h>

enum { ROUNDS = 20000, CHAINS = 12 };

#ifdef __AVX512BW__
#define VECTOR(name) _mm512_##name
typedef __m512 floats;
typedef __m512i integers;
#else
#define VECTOR(name) _mm256_##name
typedef __m256 floats;
typedef __m256i integers;
#endif

/* The compiler must take a register as used and changed, so it can neither hoist nor drop the work. */
#define OPAQUE(x) __asm__ volatile("" : "+v"(x))
#define EACH_CHAIN _Pragma("GCC unroll 12") for (int chain = 0; chain < CHAINS; chain++)

long float32(void) {
    floats sums[CHAINS], x = VECTOR(set1_ps)(0.5f);
    EACH_CHAIN sums[chain] = x;
    for (int round = 0; round < ROUNDS; round++) {
        EACH_CHAIN {
            OPAQUE(x);
            sums[chain] = VECTOR(fmadd_ps)(x, x, sums[chain]);
            OPAQUE(sums[chain]);
        }
    }
    return (long)ROUNDS * CHAINS * (sizeof x / sizeof(float));
}

/* Without VNNI, this is the fastest way to multiply bytes, though it can saturate. */
static integers dot(integers sum, integers x) {
#if defined(__AVX512VNNI__) && defined(__AVX512BW__)
    __asm__("vpdpbusd %1, %1, %0" : "+v"(sum) : "v"(x)); /* gcc copies the sum around the intrinsic */
    return sum;
#else
    return VECTOR(add_epi32)(sum, VECTOR(madd_epi16)(VECTOR(maddubs_epi16)(x, x), x));
#endif
}

long int8(void) {
    integers sums[CHAINS], x = VECTOR(set1_epi16)(1);
    EACH_CHAIN sums[chain] = x;
    for (int round = 0; round < ROUNDS; round++) {
        EACH_CHAIN {
            OPAQUE(x);
            sums[chain] = dot(sums[chain], x);
            OPAQUE(sums[chain]);
        }
    }
    return (long)ROUNDS * CHAINS * sizeof x;
}
