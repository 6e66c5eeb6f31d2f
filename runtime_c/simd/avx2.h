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

/* Narrow integers are widened to 32 bits when they are loaded. `count` is always a constant. */
typedef __m256i vi32;

ALOHAC_INLINE __m128i load_bytes(const void *from, size_t bytes) {
    if (bytes == 8) return _mm_loadu_si64(from);
    __m128i x = _mm_setzero_si128();
    memcpy(&x, from, bytes);
    return x;
}

ALOHAC_INLINE vi32 vi32_splat(int32_t x) { return _mm256_set1_epi32(x); }
ALOHAC_INLINE vi32 vi32_load_i8(const int8_t *from, int count) { return _mm256_cvtepi8_epi32(load_bytes(from, count)); }
ALOHAC_INLINE vi32 vi32_load_u8(const uint8_t *from, int count) { return _mm256_cvtepu8_epi32(load_bytes(from, count)); }
ALOHAC_INLINE vi32 vi32_load_i16(const int16_t *from, int count) {
    return _mm256_cvtepi16_epi32(load_bytes(from, 2 * count));
}
ALOHAC_INLINE vi32 vi32_load_u16(const uint16_t *from, int count) {
    return _mm256_cvtepu16_epi32(load_bytes(from, 2 * count));
}
ALOHAC_INLINE vi32 vi32_load_i32(const void *from, int count) {
    return count == 8 ? _mm256_loadu_si256(from) : _mm256_maskload_epi32(from, first_lanes(count));
}

/* The stores take values that fit their type. */
ALOHAC_INLINE void vi32_store_8(void *to, vi32 x, int count) {
    const __m256i low_bytes = _mm256_shuffle_epi8(x, _mm256_set1_epi32(0x0c080400));
    const __m128i packed = _mm_unpacklo_epi32(_mm256_castsi256_si128(low_bytes), _mm256_extracti128_si256(low_bytes, 1));
    memcpy(to, &packed, count);
}
ALOHAC_INLINE void vi32_store_16(void *to, vi32 x, int count) {
    const __m256i low_halves = _mm256_shuffle_epi8(x, _mm256_set1_epi64x(0x0d0c090805040100));
    const __m128i packed = _mm256_castsi256_si128(_mm256_permute4x64_epi64(low_halves, 0x08));
    memcpy(to, &packed, 2 * count);
}
ALOHAC_INLINE void vi32_store_32(void *to, vi32 x, int count) {
    if (count == 8) _mm256_storeu_si256(to, x);
    else memcpy(to, &x, 4 * count);
}

ALOHAC_INLINE vi32 vi32_add(vi32 a, vi32 b) { return _mm256_add_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_sub(vi32 a, vi32 b) { return _mm256_sub_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_mul(vi32 a, vi32 b) { return _mm256_mullo_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_and(vi32 a, vi32 b) { return _mm256_and_si256(a, b); }
ALOHAC_INLINE vi32 vi32_min(vi32 a, vi32 b) { return _mm256_min_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_max(vi32 a, vi32 b) { return _mm256_max_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_shift_left(vi32 x, vi32 count) { return _mm256_sllv_epi32(x, vi32_and(count, vi32_splat(31))); }
ALOHAC_INLINE vi32 vi32_shift_right(vi32 x, vi32 count) { return _mm256_srav_epi32(x, vi32_and(count, vi32_splat(31))); }
ALOHAC_INLINE vi32 vi32_if_less(vi32 a, vi32 b, vi32 then, vi32 otherwise) {
    return _mm256_blendv_epi8(otherwise, then, _mm256_cmpgt_epi32(b, a));
}
ALOHAC_INLINE vi32 vi32_mul_high(vi32 a, vi32 b) {
    const vi32 odd = _mm256_mul_epi32(_mm256_shuffle_epi32(a, 0xf5), _mm256_shuffle_epi32(b, 0xf5));
    return _mm256_blend_epi32(_mm256_shuffle_epi32(_mm256_mul_epi32(a, b), 0xf5), odd, 0xaa);
}
ALOHAC_INLINE vf32 vi32_to_float(vi32 x) { return _mm256_cvtepi32_ps(x); }
ALOHAC_INLINE vi32 vi32_from_float(vf32 x) {
    return _mm256_cvttps_epi32(_mm256_and_ps(x, _mm256_cmp_ps(x, x, _CMP_ORD_Q)));
}

ALOHAC_INLINE vi32 vi32_pair_products(vi32 a, vi32 b) { return _mm256_madd_epi16(a, b); }
ALOHAC_INLINE vi32 vi32_high_bytes(vi32 x) { return _mm256_srli_epi16(x, 8); }
ALOHAC_INLINE vi32 vi32_signed_high_bytes(vi32 x) { return _mm256_srai_epi16(x, 8); }
ALOHAC_INLINE vi32 vi32_raise_low_bytes(vi32 x) { return _mm256_slli_epi16(x, 8); }
ALOHAC_INLINE vi32 vi32_gather_pairs(const int16_t *table, vi32 index) {
    return _mm256_i32gather_epi32((const int *)(const void *)table, index, 2);
}

/* Weights for the dot products: bytes as 16-bit pairs, and 4-bit numbers as bytes, low halves first. */
ALOHAC_INLINE vi32 vi32_load_byte_pairs(const int8_t *from) { return _mm256_cvtepi8_epi16(load_bytes(from, 16)); }
ALOHAC_INLINE vi32 vi32_load_nibbles(const uint8_t *from) {
    const vi32 twice = _mm256_broadcastsi128_si256(load_bytes(from, 16));
    const vi32 nibbles = vi32_and(_mm256_srlv_epi64(twice, _mm256_setr_epi64x(0, 0, 4, 4)), _mm256_set1_epi8(15));
    const __m128i values = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(values), nibbles);
}

ALOHAC_INLINE vf32 vf32_if_equal(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_EQ_OQ));
}
ALOHAC_INLINE vi32 vf32_bits(vf32 x) { return _mm256_castps_si256(x); }
ALOHAC_INLINE vf32 vf32_from_bits(vi32 x) { return _mm256_castsi256_ps(x); }

/* Packs work within each 128 bits. This puts the groups of four bytes from two rounds of them in order. */
ALOHAC_INLINE vi32 vi32_after_packs(vi32 x) {
    return _mm256_permutevar8x32_epi32(x, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}
#define X86_WIDE(name) _mm256_##name

#include "simd_math.h"
#include "simd_wide.h"
#include "x86_bytes.h"
#include "x86_dots.h"

#endif
