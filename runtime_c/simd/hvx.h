/* The kernel generator's primitives in Hexagon's HVX, which has 32 lanes and no floats. `count` is always a constant.
 * A load reads a whole vector, and a store may touch the next one, so tensors need HVX_SLACK bytes after them. */
#ifndef ALOHAC_HVX_H
#define ALOHAC_HVX_H

#include "alohac.h"

enum { HVX_SLACK = 256 };

/* Hexagon traps on a word that is not aligned. */
ALOHAC_INLINE int32_t hvx_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

#ifndef __HVX__
#include "hvx_twin.h"
#else

#include <hvx_hexagon_protos.h>

typedef int32_t vi32 __attribute__((vector_size(128)));
typedef uint32_t vu32 __attribute__((vector_size(128)));
typedef int32_t HVX_Vector __attribute__((vector_size(128)));
typedef int32_t hvx_unaligned __attribute__((vector_size(128), aligned(1), may_alias));

ALOHAC_INLINE vi32 hvx_load(const void *from) { return *(const hvx_unaligned *)from; }
ALOHAC_INLINE int32_t hvx_aligned_word(const void *from) { return *(const int32_t *)from; }

/* As two aligned stores under a mask. */
ALOHAC_INLINE void hvx_store(void *to, vi32 x, int bytes) {
    const int at = (int)(uintptr_t)to;
    const vi32 none = Q6_V_vzero(), mask = Q6_V_vand_QR(Q6_Q_vsetq2_R(bytes), -1), turned = Q6_V_vlalign_VVR(x, x, at);
    Q6_vmem_QRIV(Q6_Q_vand_VR(Q6_V_vlalign_VVR(mask, none, at), -1), (vi32 *)to, turned);
    if ((at & 127) + bytes > 128)
        Q6_vmem_QRIV(Q6_Q_vand_VR(Q6_V_vlalign_VVR(none, mask, at), -1), (vi32 *)to + 1, turned);
}

#define hvx_widen_i8(x) Q6_V_lo_W(Q6_Wh_vunpack_Vb(x))
#define hvx_widen_i16(x) Q6_V_lo_W(Q6_Ww_vunpack_Vh(x))
#define hvx_widen_u16(x) Q6_V_lo_W(Q6_Wuw_vunpack_Vuh(x))
#define vi32_load_i8(from, count) hvx_widen_i16(hvx_widen_i8(hvx_load(from)))
#define vi32_load_u8(from, count) hvx_widen_u16(Q6_V_lo_W(Q6_Wuh_vunpack_Vub(hvx_load(from))))
#define vi32_load_i16(from, count) hvx_widen_i16(hvx_load(from))
#define vi32_load_u16(from, count) hvx_widen_u16(hvx_load(from))
#define vi32_load_i32(from, count) hvx_load(from)

ALOHAC_INLINE void vi32_store_32(void *to, vi32 x, int count) { hvx_store(to, x, 4 * count); }
ALOHAC_INLINE void vi32_store_16(void *to, vi32 x, int count) { hvx_store(to, Q6_Vh_vpacke_VwVw(x, x), 2 * count); }
ALOHAC_INLINE void vi32_store_8(void *to, vi32 x, int count) {
    const vi32 halves = Q6_Vh_vpacke_VwVw(x, x);
    hvx_store(to, Q6_Vb_vpacke_VhVh(halves, halves), count);
}

#define vi32_splat Q6_V_vsplat_R
#define vi32_add Q6_Vw_vadd_VwVw
#define vi32_sub Q6_Vw_vsub_VwVw
#define vi32_min Q6_Vw_vmin_VwVw
#define vi32_max Q6_Vw_vmax_VwVw
ALOHAC_INLINE vi32 vi32_mul(vi32 a, vi32 b) { return (vi32)((vu32)a * (vu32)b); }
ALOHAC_INLINE vi32 vi32_mul_high(vi32 a, vi32 b) {
    return Q6_V_hi_W(Q6_W_vmpyoacc_WVwVh(Q6_W_vmpye_VwVuh(a, b), a, b));
}
ALOHAC_INLINE vi32 vi32_shift_left(vi32 x, vi32 count) { return (vi32)((vu32)x << (vu32)(count & 31)); }
ALOHAC_INLINE vi32 vi32_shift_right(vi32 x, vi32 count) { return x >> (count & 31); }
ALOHAC_INLINE vi32 vi32_if_less(vi32 a, vi32 b, vi32 then, vi32 otherwise) {
    return Q6_V_vmux_QVV(Q6_Q_vcmp_gt_VwVw(b, a), then, otherwise);
}

/* A weight moves to the upper half of its lane, which one instruction multiplies with its sign. */
ALOHAC_INLINE vi32 vi32_mla16(vi32 x, vi32 weights, vi32 sum) {
    return vi32_add(sum, Q6_Vw_vmpyio_VwVh(x, weights << 16));
}

static __attribute__((noinline, unused)) vi32 vi32_lookup(const int16_t *table, vi32 index, int32_t last, int bits) {
    union {
        vi32 vector;
        int32_t lane[32];
    } x = {index};
    for (int i = 0; i < 32; i++) x.lane[i] = alohac_lookup(table, x.lane[i], last, bits);
    return x.vector;
}

#define hvx_bytes(from) hvx_load(from)
#define hvx_halves(from) hvx_load(from)
#define hvx_bytes_as_halves(from) hvx_widen_i8(hvx_load(from))

/* The first 64 weights are in the low halves of the bytes. */
ALOHAC_INLINE vi32 hvx_nibbles(const uint8_t *from) {
    const vi32 pairs = hvx_load(from), eight = Q6_Vb_vsplat_R(8);
    const vi32 both = Q6_V_vmux_QVV(Q6_Q_vsetq_R(64), pairs, Q6_V_vror_VR(Q6_Vuw_vlsr_VuwR(pairs, 4), 64));
    return Q6_Vb_vsub_VbVb((both & Q6_Vb_vsplat_R(15)) ^ eight, eight);
}

ALOHAC_INLINE vi32 hvx_dot4(vi32 x, vi32 weights, vi32 sum) { return Q6_Vw_vrmpyacc_VwVubVb(sum, x, weights); }
ALOHAC_INLINE vi32 hvx_dot2(int32_t x, vi32 weights, vi32 sum) {
    return vi32_add(sum, Q6_Vw_vdmpy_VhRh_sat(weights, x));
}

#endif

#define hvx_splat_bytes(from) vi32_splat(hvx_word(from))
#define hvx_splat_aligned_bytes(from) vi32_splat(hvx_aligned_word(from))

ALOHAC_INLINE vi32 vi32_mla(vi32 a, vi32 b, vi32 sum) { return vi32_add(sum, vi32_mul(a, b)); }
ALOHAC_INLINE vi32 vi32_neg(vi32 x) { return vi32_sub(vi32_splat(0), x); }
ALOHAC_INLINE vi32 vi32_abs(vi32 x) { return vi32_max(x, vi32_neg(x)); }

#endif
