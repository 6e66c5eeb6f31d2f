/* The kernel generator's primitives in AVX-512 (F, BW, DQ, VL): 16 lanes. */
#ifndef ALOHAC_AVX512_H
#define ALOHAC_AVX512_H

#include <immintrin.h>

#include "alohac.h"

typedef __m512 vf32;

ALOHAC_INLINE __mmask16 first_lanes(int count) { return (__mmask16)((1u << count) - 1); }

ALOHAC_INLINE vf32 vf32_splat(float x) { return _mm512_set1_ps(x); }
ALOHAC_INLINE vf32 vf32_load(const float *from) { return _mm512_loadu_ps(from); }
ALOHAC_INLINE void vf32_store(float *to, vf32 x) { _mm512_storeu_ps(to, x); }

/* `count` is a constant. Half a vector moves unmasked, so that it never straddles two cache lines. */
ALOHAC_INLINE vf32 vf32_load_first(const float *from, int count) {
    if (count == 8) return _mm512_zextps256_ps512(_mm256_loadu_ps(from));
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}

ALOHAC_INLINE void vf32_store_first(float *to, vf32 x, int count) {
    if (count == 8) _mm256_storeu_ps(to, _mm512_castps512_ps256(x));
    else if (count == 4) _mm_storeu_ps(to, _mm512_castps512_ps128(x));
    else _mm512_mask_storeu_ps(to, first_lanes(count), x);
}

ALOHAC_INLINE vf32 vf32_keep_first(vf32 x, int count, vf32 others) {
    return _mm512_mask_mov_ps(others, first_lanes(count), x);
}

ALOHAC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return _mm512_add_ps(a, b); }
ALOHAC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return _mm512_sub_ps(a, b); }
ALOHAC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return _mm512_mul_ps(a, b); }
ALOHAC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return _mm512_div_ps(a, b); }
ALOHAC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 sum) { return _mm512_fmadd_ps(a, b, sum); }
ALOHAC_INLINE vf32 vf32_neg(vf32 x) { return _mm512_xor_ps(_mm512_castsi512_ps(_mm512_set1_epi32(INT32_MIN)), x); }
ALOHAC_INLINE vf32 vf32_abs(vf32 x) { return _mm512_abs_ps(x); }
ALOHAC_INLINE vf32 vf32_sqrt(vf32 x) { return _mm512_sqrt_ps(x); }
ALOHAC_INLINE vf32 vf32_floor(vf32 x) { return _mm512_floor_ps(x); }
ALOHAC_INLINE vf32 vf32_ceil(vf32 x) { return _mm512_ceil_ps(x); }
ALOHAC_INLINE vf32 vf32_round(vf32 x) { return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT); }
ALOHAC_INLINE vf32 vf32_nearest(vf32 x) { return vf32_round(x); }
ALOHAC_INLINE vf32 vf32_scale2(vf32 x, vf32 n) { return _mm512_scalef_ps(x, n); }

/* A NaN in `a` comes through. */
ALOHAC_INLINE vf32 vf32_min(vf32 a, vf32 b) { return _mm512_min_ps(b, a); }
ALOHAC_INLINE vf32 vf32_max(vf32 a, vf32 b) { return _mm512_max_ps(b, a); }
ALOHAC_INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return _mm512_mask_mov_ps(otherwise, _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), then);
}

ALOHAC_INLINE float vf32_sum(vf32 x) { return _mm512_reduce_add_ps(x); }
ALOHAC_INLINE float vf32_largest(vf32 x) { return _mm512_reduce_max_ps(x); }

#include "simd_math.h"

#endif
