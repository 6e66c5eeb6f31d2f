/* Finds the floats that are not zero, on x86. AVX2's or AVX-512's header comes first. */
#ifndef ALOHAC_NONZEROS_H
#define ALOHAC_NONZEROS_H

#ifdef ALOHAC_AVX512_H
ALOHAC_INLINE uint64_t vf32_nonzero_bits(vf32 x) { return _mm512_cmp_ps_mask(x, vf32_splat(0.0f), _CMP_NEQ_UQ); }
#else
ALOHAC_INLINE uint64_t vf32_nonzero_bits(vf32 x) {
    return (uint64_t)_mm256_movemask_ps(_mm256_cmp_ps(x, vf32_splat(0.0f), _CMP_NEQ_UQ));
}
#endif

/* A bit for each of up to 64 floats. That of a NaN is set. */
ALOHAC_INLINE uint64_t nonzero_bits(const float *x, int count) {
    const int lanes = sizeof(vf32) / sizeof *x, whole = count - count % lanes;
    uint64_t bits = whole < count ? vf32_nonzero_bits(vf32_load_first(x + whole, count - whole)) << whole : 0;
    for (int i = 0; i < whole; i += lanes) bits |= vf32_nonzero_bits(vf32_load(x + i)) << i;
    return bits;
}

/* Of a number that is not 0. */
ALOHAC_INLINE int lowest_bit(uint64_t bits) {
#ifdef __GNUC__
    return __builtin_ctzll(bits);
#else
    int at = 0;
    while (!(bits >> at & 1)) at++;
    return at;
#endif
}

#endif
