/* For Winograd's convolution of bytes on x86: vectors of 16-bit numbers. AVX2's or AVX-512's header comes first. */
#ifndef ALOHAC_WINOGRAD_BYTES_H
#define ALOHAC_WINOGRAD_BYTES_H

#include "winograd.h"

typedef vi32 vi16;

/* `count` is a constant. */
#ifdef ALOHAC_AVX512_H
#define VI16(name) _mm512_##name##_epi16
ALOHAC_INLINE vi16 vi16_load_u8(const uint8_t *from, int count) {
    return VI16(cvtepu8)(count == 32 ? load_halves(from, 16) : _mm256_maskz_loadu_epi8((1u << count) - 1, from));
}
#else
#define VI16(name) _mm256_##name##_epi16
ALOHAC_INLINE vi16 vi16_load_u8(const uint8_t *from, int count) { return VI16(cvtepu8)(load_bytes(from, count)); }
#endif

ALOHAC_INLINE void vi16_store(int16_t *to, vi16 x) { vi32_store_32(to, x, sizeof x / 4); }
ALOHAC_INLINE vi16 vi16_splat(int16_t x) { return VI16(set1)(x); }
ALOHAC_INLINE vi16 vi16_add(vi16 a, vi16 b) { return VI16(add)(a, b); }
ALOHAC_INLINE vi16 vi16_sub(vi16 a, vi16 b) { return VI16(sub)(a, b); }
ALOHAC_INLINE vi16 vi16_mul(vi16 a, vi16 b) { return VI16(mullo)(a, b); }
ALOHAC_INLINE vi16 vi16_mla(vi16 a, vi16 b, vi16 sum) { return vi16_add(sum, vi16_mul(a, b)); }

/* Of a multiple of odd * 2^bits that may have wrapped, where odd * inverse is 1 modulo 2^32.
 * It is exact if the quotient fits the bits that are left. */
ALOHAC_INLINE vi32 winograd_divide(vi32 multiple, uint32_t inverse, int bits) {
    return vi32_shift_right(vi32_mul(multiple, vi32_splat((int32_t)inverse)), vi32_splat(bits));
}

#endif
