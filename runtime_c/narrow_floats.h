/* Floats of 4 to 16 bits, which are only stored. A code has a sign, then its exponent and its mantissa. */
#ifndef ALOHAC_NARROW_FLOATS_H
#define ALOHAC_NARROW_FLOATS_H

#include "alohac.h"

typedef enum {
    ALOHAC_IEEE,   /* infinities and NaNs have the largest exponent */
    ALOHAC_FN,     /* no infinity; the largest code is NaN */
    ALOHAC_FNUZ,   /* no infinity; the code of minus zero is NaN, and the bias is one more */
    ALOHAC_FINITE  /* neither */
} alohac_specials;

/* What to add to an exponent to give it float's bias, in float's exponent bits. */
ALOHAC_INLINE uint32_t alohac_rebias(int exponent, alohac_specials specials) {
    return (uint32_t)(128 - (1 << (exponent - 1)) - (specials == ALOHAC_FNUZ)) << 23;
}

ALOHAC_INLINE uint32_t alohac_largest_code(int exponent, int mantissa, alohac_specials specials) {
    return (1u << (exponent + mantissa)) - 1 - (specials == ALOHAC_IEEE ? 1u << mantissa : specials == ALOHAC_FN);
}

ALOHAC_INLINE float alohac_decode(uint32_t code, int exponent, int mantissa, alohac_specials specials) {
    const uint32_t sign = 1u << (exponent + mantissa), magnitude = code & (sign - 1), one = 1u << 23;
    const uint32_t rebias = alohac_rebias(exponent, specials), largest = alohac_largest_code(exponent, mantissa, specials);
    uint32_t bits = (magnitude << (23 - mantissa)) + rebias;
    if (magnitude < 1u << mantissa) bits = alohac_f32_bits(alohac_bits_f32(bits + one) - alohac_bits_f32(rebias + one));
    if (magnitude > largest) bits |= specials == ALOHAC_IEEE ? 0x7f800000u : 0x7fc00000u;
    if (specials == ALOHAC_FNUZ && code == sign) bits = 0x7fc00000u;
    return alohac_bits_f32(bits | (code & sign) << (31 - exponent - mantissa));
}

/* Rounds to the nearest, ties to even. Too large a number gives infinity, or else NaN, or else the largest. */
ALOHAC_INLINE uint32_t alohac_encode(float x, int exponent, int mantissa, alohac_specials specials) {
    const uint32_t bits = alohac_f32_bits(x) & 0x7fffffffu, sign_bit = 1u << (exponent + mantissa);
    const uint32_t rebias = alohac_rebias(exponent, specials), largest = alohac_largest_code(exponent, mantissa, specials);
    const int dropped = 23 - mantissa;
    uint32_t sign = alohac_f32_bits(x) >> 31 ? sign_bit : 0;
    uint32_t code = (bits - rebias + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    if (bits < rebias + (1u << 23)) { /* adding a number whose last bit is the smallest step does the rounding */
        const uint32_t rounder = rebias + ((uint32_t)(dropped + 1) << 23);
        code = alohac_f32_bits(alohac_bits_f32(bits) + alohac_bits_f32(rounder)) - rounder;
    }
    if (code > largest) code = largest + (specials != ALOHAC_FINITE);
    if (bits > 0x7f800000u && specials == ALOHAC_IEEE) code |= 1u << (mantissa - 1);
    if (bits > 0x7f800000u && specials == ALOHAC_FINITE) code = 0, sign ^= sign_bit;
    return specials == ALOHAC_FNUZ && !code ? 0 : sign | code;
}

/* A power of two, without a sign. */
ALOHAC_INLINE float alohac_decode_e8m0(uint32_t code) {
    return alohac_bits_f32(code << 23 | (code == 0 || code == 255 ? 1u << 22 : 0));
}

#endif
