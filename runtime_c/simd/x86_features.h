/* Asks the processor and the operating system which vector instructions may be used. */
#ifndef ALOHAC_X86_FEATURES_H
#define ALOHAC_X86_FEATURES_H

#include <cpuid.h>

#include "alohac.h"

/* `saved` is the register state that the system must preserve; the others are bits of CPUID leaf 7. */
ALOHAC_INLINE bool x86_has(unsigned saved, unsigned ebx_bits, unsigned ecx_bits) {
    const unsigned basic = bit_OSXSAVE | bit_AVX | bit_FMA;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basic) != basic) return false;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    if ((a & saved) != saved || !__get_cpuid_count(7, 0, &a, &b, &c, &d)) return false;
    return (b & ebx_bits) == ebx_bits && (c & ecx_bits) == ecx_bits;
}

#define X86_AVX512_BITS (bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | (unsigned)bit_AVX512VL)

ALOHAC_INLINE bool x86_has_avx2(void) { return x86_has(0x06, bit_AVX2, 0); }
ALOHAC_INLINE bool x86_has_avx512(void) { return x86_has(0xe6, X86_AVX512_BITS, 0); }
ALOHAC_INLINE bool x86_has_vnni(void) { return x86_has(0xe6, X86_AVX512_BITS, bit_AVX512VNNI); }

#endif
