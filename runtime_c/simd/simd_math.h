/* Functions on top of any instruction set's primitives. The transcendental ones are good to about 4e-7. */
#ifndef ALOHAC_SIMD_MATH_H
#define ALOHAC_SIMD_MATH_H

ALOHAC_INLINE vi32 vi32_mla(vi32 a, vi32 b, vi32 sum) { return vi32_add(sum, vi32_mul(a, b)); }
ALOHAC_INLINE vi32 vi32_neg(vi32 x) { return vi32_sub(vi32_splat(0), x); }
ALOHAC_INLINE vi32 vi32_abs(vi32 x) { return vi32_max(x, vi32_neg(x)); }

ALOHAC_INLINE vf32 vf32_clamp(vf32 x, float low, float high) {
    return vf32_min(vf32_max(x, vf32_splat(low)), vf32_splat(high));
}

/* One step of Horner's rule. */
ALOHAC_INLINE vf32 vf32_horner(vf32 higher, vf32 x, float coefficient) {
    return vf32_fma(higher, x, vf32_splat(coefficient));
}

/* e^x = 2^n e^r, where n ln 2 is taken off in two parts so that r keeps its low bits. */
ALOHAC_INLINE vf32 vf32_exp(vf32 x) {
    x = vf32_clamp(x, -104.0f, 89.0f);
    const vf32 n = vf32_nearest(vf32_mul(x, vf32_splat(1.44269504f)));
    const vf32 r = vf32_fma(n, vf32_splat(-1.42860677e-06f), vf32_fma(n, vf32_splat(-0.693145752f), x));
    vf32 p = vf32_horner(vf32_splat(1.0f / 720), r, 1.0f / 120);
    p = vf32_horner(vf32_horner(p, r, 1.0f / 24), r, 1.0f / 6);
    p = vf32_horner(vf32_horner(vf32_horner(p, r, 0.5f), r, 1.0f), r, 1.0f);
    return vf32_scale2(p, n);
}

ALOHAC_INLINE vf32 vf32_sigmoid(vf32 x) {
    return vf32_div(vf32_splat(1.0f), vf32_add(vf32_exp(vf32_neg(x)), vf32_splat(1.0f)));
}

/* tanh and erf are x P(x^2) / Q(x^2), fitted for least relative error up to where they round to 1. */
ALOHAC_INLINE vf32 vf32_tanh(vf32 x) {
    x = vf32_clamp(x, -9.0f, 9.0f);
    const vf32 s = vf32_mul(x, x);
    vf32 p = vf32_horner(vf32_splat(1.33547138e-08f), s, 2.06091245e-05f);
    vf32 q = vf32_horner(vf32_splat(7.77658101e-07f), s, 3.28563910e-04f);
    p = vf32_horner(vf32_horner(vf32_horner(p, s, 3.49559076e-03f), s, 1.33810282e-01f), s, 1.0f);
    q = vf32_horner(vf32_horner(vf32_horner(q, s, 2.58769933e-02f), s, 4.67143446e-01f), s, 1.0f);
    return vf32_clamp(vf32_div(vf32_mul(x, p), q), -1.0f, 1.0f);
}

ALOHAC_INLINE vf32 vf32_erf(vf32 x) {
    x = vf32_clamp(x, -4.0f, 4.0f);
    const vf32 s = vf32_mul(x, x);
    vf32 p = vf32_horner(vf32_horner(vf32_splat(1.98678367e-06f), s, 2.84566369e-04f), s, 3.88335413e-03f);
    vf32 q = vf32_horner(vf32_horner(vf32_splat(3.74202136e-05f), s, 1.18557410e-03f), s, 1.52072711e-02f);
    p = vf32_horner(vf32_horner(vf32_horner(p, s, 5.31017780e-02f), s, 1.93545267e-01f), s, 1.12837911f);
    q = vf32_horner(vf32_horner(vf32_horner(q, s, 1.15350090e-01f), s, 5.04857600e-01f), s, 1.0f);
    return vf32_clamp(vf32_div(vf32_mul(x, p), q), -1.0f, 1.0f);
}

#endif
