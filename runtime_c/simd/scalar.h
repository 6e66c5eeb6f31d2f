/* The kernel generator's primitives in plain C99: a vector has one lane. */
#ifndef ALOHAC_SCALAR_H
#define ALOHAC_SCALAR_H

#include "alohac.h"

typedef float vf32;

ALOHAC_INLINE vf32 vf32_splat(float x) { return x; }
ALOHAC_INLINE vf32 vf32_load(const float *from) { return *from; }
ALOHAC_INLINE void vf32_store(float *to, vf32 x) { *to = x; }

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

#include "simd_math.h"

#endif
