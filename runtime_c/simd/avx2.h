/* The kernel generator's primitives in AVX2 with FMA: 8 lanes. */
#ifndef ALOHAC_AVX2_H
#define ALOHAC_AVX2_H

#include <immintrin.h>

#include "alohac.h"

typedef __m256 vf32;

ALOHAC_INLINE __m256i first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

ALOHAC_INLINE vf32 vf32_splat(float x) { return _mm256_set1_ps(x); }
ALOHAC_INLINE vf32 vf32_load(const float *from) { return _mm256_loadu_ps(from); }
ALOHAC_INLINE void vf32_store(float *to, vf32 x) { _mm256_storeu_ps(to, x); }
ALOHAC_INLINE vf32 vf32_load_first(const float *from, int count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

/* In pieces, because a masked store is slow on many AMD cores. `count` is a constant. */
ALOHAC_INLINE void vf32_store_first(float *to, vf32 x, int count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1) _mm_store_ss(to + count - 1, rest);
}

ALOHAC_INLINE vf32 vf32_keep_first(vf32 x, int count, vf32 others) {
    return _mm256_blendv_ps(others, x, _mm256_castsi256_ps(first_lanes(count)));
}

ALOHAC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return _mm256_add_ps(a, b); }
ALOHAC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return _mm256_sub_ps(a, b); }
ALOHAC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return _mm256_mul_ps(a, b); }
ALOHAC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return _mm256_div_ps(a, b); }
ALOHAC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 sum) { return _mm256_fmadd_ps(a, b, sum); }
ALOHAC_INLINE vf32 vf32_sign_bit(void) { return _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MIN)); }
ALOHAC_INLINE vf32 vf32_neg(vf32 x) { return _mm256_xor_ps(vf32_sign_bit(), x); }
ALOHAC_INLINE vf32 vf32_abs(vf32 x) { return _mm256_andnot_ps(vf32_sign_bit(), x); }
ALOHAC_INLINE vf32 vf32_sqrt(vf32 x) { return _mm256_sqrt_ps(x); }
ALOHAC_INLINE vf32 vf32_floor(vf32 x) { return _mm256_floor_ps(x); }
ALOHAC_INLINE vf32 vf32_ceil(vf32 x) { return _mm256_ceil_ps(x); }
ALOHAC_INLINE vf32 vf32_round(vf32 x) { return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC); }
ALOHAC_INLINE vf32 vf32_nearest(vf32 x) { return vf32_round(x); }

/* A NaN in `a` comes through. */
ALOHAC_INLINE vf32 vf32_min(vf32 a, vf32 b) { return _mm256_min_ps(b, a); }
ALOHAC_INLINE vf32 vf32_max(vf32 a, vf32 b) { return _mm256_max_ps(b, a); }
ALOHAC_INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

ALOHAC_INLINE float vf32_sum(vf32 x) {
    x = vf32_add(x, _mm256_permute2f128_ps(x, x, 1));
    x = vf32_add(x, _mm256_permute_ps(x, 0x4e));
    return _mm256_cvtss_f32(vf32_add(x, _mm256_movehdup_ps(x)));
}

ALOHAC_INLINE float vf32_largest(vf32 x) {
    x = vf32_max(x, _mm256_permute2f128_ps(x, x, 1));
    x = vf32_max(x, _mm256_permute_ps(x, 0x4e));
    return _mm256_cvtss_f32(vf32_max(x, _mm256_movehdup_ps(x)));
}

ALOHAC_INLINE vf32 vf32_power_of_two(__m256i n) {
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_add_epi32(n, _mm256_set1_epi32(127)), 23));
}

/* x * 2^n for a whole n from -150 to 128, in two halves because 2^n itself may not be a float. */
ALOHAC_INLINE vf32 vf32_scale2(vf32 x, vf32 n) {
    const __m256i whole = _mm256_cvtps_epi32(n), half = _mm256_srai_epi32(whole, 1);
    return vf32_mul(vf32_mul(x, vf32_power_of_two(half)), vf32_power_of_two(_mm256_sub_epi32(whole, half)));
}

#include "simd_math.h"

#endif
