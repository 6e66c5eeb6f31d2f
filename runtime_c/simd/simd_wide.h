/* For instruction sets of several lanes, what one lane does with C's operators and library. */
#ifndef ALOHAC_SIMD_WIDE_H
#define ALOHAC_SIMD_WIDE_H

/* Truth values are integers: 0 or 1. */
ALOHAC_INLINE vi32 vi32_not(vi32 x) { return vi32_sub(vi32_splat(1), x); }
ALOHAC_INLINE vi32 vi32_is_less(vi32 a, vi32 b) { return vi32_if_less(a, b, vi32_splat(1), vi32_splat(0)); }
ALOHAC_INLINE vi32 vi32_is_less_equal(vi32 a, vi32 b) { return vi32_if_less(b, a, vi32_splat(0), vi32_splat(1)); }
ALOHAC_INLINE vi32 vi32_is_equal(vi32 a, vi32 b) { return vi32_if_less(a, b, vi32_splat(0), vi32_is_less_equal(a, b)); }
ALOHAC_INLINE vi32 vi32_where(vi32 holds, vi32 then, vi32 otherwise) {
    return vi32_if_less(vi32_splat(0), holds, then, otherwise);
}

ALOHAC_INLINE vi32 vf32_is_less(vf32 a, vf32 b) {
    return vf32_bits(vf32_if_less(a, b, vf32_from_bits(vi32_splat(1)), vf32_splat(0.0f)));
}
ALOHAC_INLINE vi32 vf32_is_equal(vf32 a, vf32 b) {
    return vf32_bits(vf32_if_equal(a, b, vf32_from_bits(vi32_splat(1)), vf32_splat(0.0f)));
}
ALOHAC_INLINE vi32 vf32_is_less_equal(vf32 a, vf32 b) { return vi32_max(vf32_is_less(a, b), vf32_is_equal(a, b)); }
ALOHAC_INLINE vf32 vf32_where(vi32 holds, vf32 then, vf32 otherwise) {
    return vf32_from_bits(vi32_where(holds, vf32_bits(then), vf32_bits(otherwise)));
}

/* x = 2^n m, with m from the root of 1/2 to that of 2. Then ln m = 2 atanh s, where s = (m - 1) / (m + 1). */
ALOHAC_INLINE vf32 vf32_log(vf32 x) {
    const vf32 zero = vf32_splat(0.0f), one = vf32_splat(1.0f), least_normal = vf32_splat(0x1p-126f);
    const vi32 bits = vf32_bits(vf32_if_less(x, least_normal, vf32_mul(x, vf32_splat(0x1p23f)), x));
    const vi32 exponent = vi32_shift_right(vi32_sub(bits, vi32_splat(0x3f3504f3)), vi32_splat(23));
    const vf32 m = vf32_from_bits(vi32_sub(bits, vi32_shift_left(exponent, vi32_splat(23))));
    const vf32 n = vf32_sub(vi32_to_float(exponent), vf32_if_less(x, least_normal, vf32_splat(23.0f), zero));
    const vf32 s = vf32_div(vf32_sub(m, one), vf32_add(m, one)), square = vf32_mul(s, s);
    vf32 p = vf32_horner(vf32_horner(vf32_splat(2.0f / 9), square, 2.0f / 7), square, 2.0f / 5);
    p = vf32_mul(s, vf32_horner(vf32_horner(p, square, 2.0f / 3), square, 2.0f));
    p = vf32_fma(n, vf32_splat(0.693145752f), vf32_fma(n, vf32_splat(1.42860677e-06f), p));
    const vf32 outside = vf32_if_equal(x, zero, vf32_splat(-INFINITY), vf32_splat(NAN));
    return vf32_if_less(zero, x, vf32_if_less(x, vf32_splat(INFINITY), p, x), outside);
}

/* Scaling by what was meant over what was added undoes the rounding of 1 + x. */
ALOHAC_INLINE vf32 vf32_log1p(vf32 x) {
    const vf32 sum = vf32_add(x, vf32_splat(1.0f)), added = vf32_sub(sum, vf32_splat(1.0f));
    const vf32 scaled = vf32_mul(vf32_log(sum), vf32_if_equal(x, added, vf32_splat(1.0f), vf32_div(x, added)));
    return vf32_if_equal(added, vf32_splat(0.0f), x, scaled);
}

/* For an exponent that is not whole. The relative error is about 1e-7 times the logarithm of the result. */
ALOHAC_INLINE vf32 vf32_pow(vf32 x, vf32 exponent) {
    return vf32_exp(vf32_mul(exponent, vf32_log(vf32_if_equal(x, vf32_splat(-INFINITY), vf32_splat(INFINITY), x))));
}

/* `exponent` is a constant. */
ALOHAC_INLINE vf32 vf32_whole_power(vf32 x, int exponent) {
    vf32 power = vf32_splat(1.0f);
    for (int left = exponent < 0 ? -exponent : exponent; left; left >>= 1, x = vf32_mul(x, x)) {
        if (left & 1) power = vf32_mul(power, x);
    }
    return exponent < 0 ? vf32_div(vf32_splat(1.0f), power) : power;
}

#endif
