/* Whole vectors of bytes, in AVX2 and AVX-512. Counts and shifts are constants. */
#ifndef ALOHAC_X86_BYTES_H
#define ALOHAC_X86_BYTES_H

/* Saturates to 16 bits, shifts right rounding half up, and adds. */
ALOHAC_INLINE vi32 vi32_pack_halves(vi32 a, vi32 b, int shift, int zero_point) {
    vi32 x = X86_WIDE(packs_epi32)(a, b);
    if (shift) x = X86_WIDE(mulhrs_epi16)(x, X86_WIDE(set1_epi16)((short)(1 << (15 - shift))));
    return zero_point ? X86_WIDE(add_epi16)(x, X86_WIDE(set1_epi16)((short)zero_point)) : x;
}

/* Four vectors as saturated bytes, in their order. */
ALOHAC_INLINE vi32 vi32_pack_u8(vi32 a, vi32 b, vi32 c, vi32 d, int shift, int zero_point) {
    const vi32 first = vi32_pack_halves(a, b, shift, zero_point), second = vi32_pack_halves(c, d, shift, zero_point);
    return vi32_after_packs(X86_WIDE(packus_epi16)(first, second));
}
ALOHAC_INLINE vi32 vi32_pack_i8(vi32 a, vi32 b, vi32 c, vi32 d, int shift, int zero_point) {
    const vi32 first = vi32_pack_halves(a, b, shift, zero_point), second = vi32_pack_halves(c, d, shift, zero_point);
    return vi32_after_packs(X86_WIDE(packs_epi16)(first, second));
}

/* Stores `count` bytes, from those of the packed vector `first` on. */
ALOHAC_INLINE void vi32_store_bytes(void *to, vi32 x, int first, size_t count) {
    memcpy(to, (const char *)&x + first * (sizeof x / 4), count);
}

/* Each lane drops its highest byte, and takes a new lowest one: `count` lanes from `first` on read, the rest get `fill`. */
ALOHAC_INLINE vi32 vi32_shift_in(vi32 x, const uint8_t *from, int first, int count, uint8_t fill) {
    const __m128i lanes = _mm_setr_epi8(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m128i places = _mm_sub_epi8(lanes, _mm_set1_epi8((char)first));
    const __m128i is_read = _mm_and_si128(_mm_cmpgt_epi8(places, _mm_set1_epi8(-1)), _mm_cmplt_epi8(places, _mm_set1_epi8((char)count)));
    __m128i bytes = count ? load_bytes(from, count) : _mm_setzero_si128();
    if (first) bytes = _mm_shuffle_epi8(bytes, places);
    if (fill && count < (int)sizeof x / 4) bytes = _mm_or_si128(bytes, _mm_andnot_si128(is_read, _mm_set1_epi8((char)fill)));
    return vi32_add(X86_WIDE(slli_epi32)(x, 8), X86_WIDE(cvtepu8_epi32)(bytes));
}

#endif
