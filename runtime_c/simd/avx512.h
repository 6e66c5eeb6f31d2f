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

/* Narrow integers are widened to 32 bits when they are loaded. `count` is always a constant. */
typedef __m512i vi32;

ALOHAC_INLINE __m128i load_bytes(const void *from, int count) {
    if (count == 8) return _mm_loadu_si64(from);
    return count == 16 ? _mm_loadu_si128(from) : _mm_maskz_loadu_epi8(first_lanes(count), from);
}
ALOHAC_INLINE __m256i load_halves(const void *from, int count) {
    return count == 16 ? _mm256_loadu_si256(from) : _mm256_maskz_loadu_epi16(first_lanes(count), from);
}

ALOHAC_INLINE vi32 vi32_splat(int32_t x) { return _mm512_set1_epi32(x); }
ALOHAC_INLINE vi32 vi32_load_i8(const int8_t *from, int count) { return _mm512_cvtepi8_epi32(load_bytes(from, count)); }
ALOHAC_INLINE vi32 vi32_load_u8(const uint8_t *from, int count) { return _mm512_cvtepu8_epi32(load_bytes(from, count)); }
ALOHAC_INLINE vi32 vi32_load_i16(const int16_t *from, int count) { return _mm512_cvtepi16_epi32(load_halves(from, count)); }
ALOHAC_INLINE vi32 vi32_load_u16(const uint16_t *from, int count) { return _mm512_cvtepu16_epi32(load_halves(from, count)); }
ALOHAC_INLINE vi32 vi32_load_i32(const void *from, int count) {
    return count == 16 ? _mm512_loadu_si512(from) : _mm512_maskz_loadu_epi32(first_lanes(count), from);
}

/* The stores take values that fit their type. */
ALOHAC_INLINE void vi32_store_8(void *to, vi32 x, int count) {
    if (count == 16) _mm_storeu_si128(to, _mm512_cvtepi32_epi8(x));
    else if (count == 8) _mm_storeu_si64(to, _mm256_cvtepi32_epi8(_mm512_castsi512_si256(x)));
    else _mm_mask_storeu_epi8(to, first_lanes(count), _mm512_cvtepi32_epi8(x));
}
ALOHAC_INLINE void vi32_store_16(void *to, vi32 x, int count) {
    if (count == 16) _mm256_storeu_si256(to, _mm512_cvtepi32_epi16(x));
    else _mm256_mask_storeu_epi16(to, first_lanes(count), _mm512_cvtepi32_epi16(x));
}
ALOHAC_INLINE void vi32_store_32(void *to, vi32 x, int count) {
    if (count == 16) _mm512_storeu_si512(to, x);
    else _mm512_mask_storeu_epi32(to, first_lanes(count), x);
}

ALOHAC_INLINE vi32 vi32_add(vi32 a, vi32 b) { return _mm512_add_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_sub(vi32 a, vi32 b) { return _mm512_sub_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_mul(vi32 a, vi32 b) { return _mm512_mullo_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_and(vi32 a, vi32 b) { return _mm512_and_si512(a, b); }
ALOHAC_INLINE vi32 vi32_min(vi32 a, vi32 b) { return _mm512_min_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_max(vi32 a, vi32 b) { return _mm512_max_epi32(a, b); }
ALOHAC_INLINE vi32 vi32_shift_left(vi32 x, vi32 count) { return _mm512_sllv_epi32(x, vi32_and(count, vi32_splat(31))); }
ALOHAC_INLINE vi32 vi32_shift_right(vi32 x, vi32 count) { return _mm512_srav_epi32(x, vi32_and(count, vi32_splat(31))); }
ALOHAC_INLINE vi32 vi32_if_less(vi32 a, vi32 b, vi32 then, vi32 otherwise) {
    return _mm512_mask_mov_epi32(otherwise, _mm512_cmplt_epi32_mask(a, b), then);
}
ALOHAC_INLINE vi32 vi32_mul_high(vi32 a, vi32 b) {
    const vi32 odd = _mm512_mul_epi32(_mm512_shuffle_epi32(a, _MM_PERM_DDBB), _mm512_shuffle_epi32(b, _MM_PERM_DDBB));
    return _mm512_mask_shuffle_epi32(odd, 0x5555, _mm512_mul_epi32(a, b), _MM_PERM_DDBB);
}
ALOHAC_INLINE vf32 vi32_to_float(vi32 x) { return _mm512_cvtepi32_ps(x); }
ALOHAC_INLINE vi32 vi32_from_float(vf32 x) { return _mm512_maskz_cvttps_epi32(_mm512_cmp_ps_mask(x, x, _CMP_ORD_Q), x); }

ALOHAC_INLINE vi32 vi32_pair_products(vi32 a, vi32 b) { return _mm512_madd_epi16(a, b); }
ALOHAC_INLINE vi32 vi32_high_bytes(vi32 x) { return _mm512_srli_epi16(x, 8); }
ALOHAC_INLINE vi32 vi32_signed_high_bytes(vi32 x) { return _mm512_srai_epi16(x, 8); }
ALOHAC_INLINE vi32 vi32_raise_low_bytes(vi32 x) { return _mm512_slli_epi16(x, 8); }
ALOHAC_INLINE vi32 vi32_gather_pairs(const int16_t *table, vi32 index) { return _mm512_i32gather_epi32(index, table, 2); }

/* Weights for the dot products: bytes as 16-bit pairs, and 4-bit numbers as bytes, low halves first. */
ALOHAC_INLINE vi32 vi32_load_byte_pairs(const int8_t *from) { return _mm512_cvtepi8_epi16(load_halves(from, 16)); }
ALOHAC_INLINE vi32 vi32_load_nibbles(const uint8_t *from) {
    const vi32 twice = _mm512_broadcast_i64x4(load_halves(from, 16));
    const vi32 nibbles = vi32_and(_mm512_mask_srli_epi64(twice, 0xf0, twice, 4), _mm512_set1_epi8(15));
    const __m128i values = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1);
    return _mm512_shuffle_epi8(_mm512_broadcast_i32x4(values), nibbles);
}

/* VNNI, as assembly: with the intrinsics, gcc copies each sum to another register and back. */
ALOHAC_INLINE vi32 vi32_dot4_vnni(vi32 x, vi32 w, vi32 sum) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}
ALOHAC_INLINE vi32 vi32_dot2_vnni(vi32 x, vi32 w, vi32 sum) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(x), "v"(w));
    return sum;
}

ALOHAC_INLINE vf32 vf32_if_equal(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return _mm512_mask_mov_ps(otherwise, _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ), then);
}
ALOHAC_INLINE vi32 vf32_bits(vf32 x) { return _mm512_castps_si512(x); }
ALOHAC_INLINE vf32 vf32_from_bits(vi32 x) { return _mm512_castsi512_ps(x); }

/* Packs work within each 128 bits. This puts the groups of four bytes from two rounds of them in order. */
ALOHAC_INLINE vi32 vi32_after_packs(vi32 x) {
    return _mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), x);
}
#define X86_WIDE(name) _mm512_##name

#include "simd_math.h"
#include "simd_wide.h"
#include "x86_bytes.h"
#include "x86_dots.h"

#endif
