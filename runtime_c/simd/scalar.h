/* The kernel generator's primitives in plain C99: a vector has one lane, and is loaded and stored by indexing. */
#ifndef ALOHAC_SCALAR_H
#define ALOHAC_SCALAR_H

#include "alohac.h"

typedef float vf32;

ALOHAC_INLINE vf32 vf32_splat(float x) { return x; }

ALOHAC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return a + b; }
ALOHAC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return a - b; }
ALOHAC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return a * b; }
ALOHAC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return a / b; }
ALOHAC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 sum) { return a * b + sum; }
ALOHAC_INLINE vf32 vf32_neg(vf32 x) { return -x; }
ALOHAC_INLINE vf32 vf32_abs(vf32 x) { return fabsf(x); }
ALOHAC_INLINE vf32 vf32_sqrt(vf32 x) { return sqrtf(x); }
ALOHAC_INLINE vf32 vf32_floor(vf32 x) { return floorf(x); }
ALOHAC_INLINE vf32 vf32_ceil(vf32 x) { return ceilf(x); }
ALOHAC_INLINE vf32 vf32_round(vf32 x) { return rintf(x); }

/* A NaN in `a` comes through. */
ALOHAC_INLINE vf32 vf32_min(vf32 a, vf32 b) { return b < a ? b : a; }
ALOHAC_INLINE vf32 vf32_max(vf32 a, vf32 b) { return b > a ? b : a; }
ALOHAC_INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 then, vf32 otherwise) { return a < b ? then : otherwise; }

ALOHAC_INLINE float vf32_sum(vf32 x) { return x; }
ALOHAC_INLINE float vf32_largest(vf32 x) { return x; }

/* The whole number nearest to x, for |x| < 256, without a library call. */
ALOHAC_INLINE vf32 vf32_nearest(vf32 x) { return x > -256.0f ? (float)((int32_t)(x + 256.5f) - 256) : 0.0f; }

/* x * 2^n for a whole n from -150 to 128, in two halves because 2^n itself may not be a float. */
ALOHAC_INLINE vf32 vf32_scale2(vf32 x, vf32 n) {
    const int32_t half = (int32_t)n / 2;
    const int32_t bits[2] = {(half + 127) << 23, ((int32_t)n - half + 127) << 23};
    float factors[2];
    memcpy(factors, bits, sizeof factors);
    return x * factors[0] * factors[1];
}

/* Narrow integers are widened to 32 bits when they are loaded. Arithmetic is unsigned, so that it wraps. */
typedef int32_t vi32;

ALOHAC_INLINE vi32 vi32_splat(int32_t x) { return x; }
ALOHAC_INLINE vi32 vi32_add(vi32 a, vi32 b) { return (vi32)((uint32_t)a + (uint32_t)b); }
ALOHAC_INLINE vi32 vi32_sub(vi32 a, vi32 b) { return (vi32)((uint32_t)a - (uint32_t)b); }
ALOHAC_INLINE vi32 vi32_mul(vi32 a, vi32 b) { return (vi32)((uint32_t)a * (uint32_t)b); }
ALOHAC_INLINE vi32 vi32_mul_high(vi32 a, vi32 b) { return alohac_mul_high(a, b); }
ALOHAC_INLINE vi32 vi32_shift_left(vi32 x, vi32 count) { return (vi32)((uint32_t)x << (count & 31)); }
ALOHAC_INLINE vi32 vi32_shift_right(vi32 x, vi32 count) { return x >> (count & 31); }
ALOHAC_INLINE vi32 vi32_min(vi32 a, vi32 b) { return b < a ? b : a; }
ALOHAC_INLINE vi32 vi32_max(vi32 a, vi32 b) { return b > a ? b : a; }
ALOHAC_INLINE vi32 vi32_if_less(vi32 a, vi32 b, vi32 then, vi32 otherwise) { return a < b ? then : otherwise; }
ALOHAC_INLINE vf32 vi32_to_float(vi32 x) { return (float)x; }

/* Toward zero, for an x that fits; NaN gives zero. */
ALOHAC_INLINE vi32 vi32_from_float(vf32 x) { return x == x ? (vi32)x : 0; }

/* The signed 4-bit number in the low or the high half of a byte. */
ALOHAC_INLINE vi32 vi32_nibble(uint8_t pair, int high) { return (int8_t)(high ? pair : pair << 4) >> 4; }

#ifndef vi32_mla16
#define vi32_mla16 vi32_mla
#endif
#define vi32_lookup alohac_lookup

#include "simd_math.h"

#endif
