/* The kernel generator's primitives in NEON, for ARMv7 and AArch64. ARMv7 flushes tiny floats to zero. */
#ifndef ALOHAC_NEON_H
#define ALOHAC_NEON_H

#include <arm_neon.h>

#include "alohac.h"

ALOHAC_INLINE int32x4_t neon_splat_group(const void *from) {
    int32_t group;
    memcpy(&group, from, sizeof group);
    return vdupq_n_s32(group);
}

ALOHAC_INLINE int8x8_t neon_four_bytes(const void *from) { return vreinterpret_s8_s32(vget_low_s32(neon_splat_group(from))); }

#define WIDEN(name, from) ((vi32)neon_##name(from))
#define neon_vi32_load_i8(from) vmovl_s16(vget_low_s16(vmovl_s8(neon_four_bytes(from))))
#define neon_vi32_load_u8(from) vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_s8(neon_four_bytes(from)))))
#define neon_vi32_load_i16(from) vmovl_s16(vld1_s16(from))
#define neon_vi32_load_u16(from) vmovl_u16(vld1_u16(from))
#define neon_vi32_load_i32 vld1q_s32

#define NARROW(name, to, x) neon_##name(to, (int32x4_t)(x))
#define neon_vi32_store_16(to, x) vst1_s16(to, vmovn_s32(x))
#define neon_vi32_store_32 vst1q_s32
ALOHAC_INLINE void neon_vi32_store_8(int8_t *to, int32x4_t x) {
    const int32_t bytes = vget_lane_s32(vreinterpret_s32_s8(vmovn_s16(vcombine_s16(vmovn_s32(x), vmovn_s32(x)))), 0);
    memcpy(to, &bytes, sizeof bytes);
}

#define vi32_min vminq_s32
#define vi32_max vmaxq_s32
#define vi32_mul_high neon_mul_high
ALOHAC_INLINE int32x4_t neon_mul_high(int32x4_t a, int32x4_t b) {
    const int64x2_t low = vmull_s32(vget_low_s32(a), vget_low_s32(b)), high = vmull_s32(vget_high_s32(a), vget_high_s32(b));
    return vuzpq_s32(vreinterpretq_s32_s64(low), vreinterpretq_s32_s64(high)).val[1];
}

#define vf32_add vaddq_f32
#define vf32_less vcltq_f32
#define vf32_sub vsubq_f32
#define vf32_mul vmulq_f32
#define vf32_min vminq_f32
#define vf32_max vmaxq_f32
#ifdef __aarch64__
#define vf32_fma(a, b, sum) vfmaq_f32(sum, a, b)
#define vf32_round vrndnq_f32
#else
#define vf32_fma(a, b, sum) vmlaq_f32(sum, a, b)
#endif

#include "vectors128.h"

/* Two inputs a step. The weights alternate between them, so a de-interleaving load gives each its vector. */
typedef int16x4x2_t neon_pairs;
ALOHAC_INLINE neon_pairs neon_splat_pair(const int16_t *from) { return vld2_dup_s16(from); }
ALOHAC_INLINE neon_pairs neon_load_pairs(const int16_t *from) { return vld2_s16(from); }
ALOHAC_INLINE neon_pairs neon_load_byte_pairs(const int8_t *from) {
    const int16x4_t pairs = vreinterpret_s16_s8(vld1_s8(from));
    return (neon_pairs){{vshr_n_s16(vshl_n_s16(pairs, 8), 8), vshr_n_s16(pairs, 8)}};
}
ALOHAC_INLINE vi32 neon_dot2(neon_pairs x, neon_pairs w, vi32 sum) {
    return vmlal_s16(vmlal_s16(sum, x.val[0], w.val[0]), x.val[1], w.val[1]);
}

/* Four signed bytes a step. */
ALOHAC_INLINE int8x16_t neon_splat_bytes(const int8_t *from) { return vreinterpretq_s8_s32(neon_splat_group(from)); }
ALOHAC_INLINE int8x16_t neon_load_nibbles(const uint8_t *from) {
    const int8x8_t pairs = vreinterpret_s8_u8(vld1_u8(from));
    return vshrq_n_s8(vcombine_s8(vshl_n_s8(pairs, 4), pairs), 4);
}

ALOHAC_INLINE vi32 neon_dot4(int8x16_t x, int8x16_t w, vi32 sum) {
#ifdef __ARM_FEATURE_DOTPROD
    return vdotq_s32(sum, x, w);
#else
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(w)));
    const int32x4_t high = vpaddlq_s16(vmull_s8(vget_high_s8(x), vget_high_s8(w)));
    return vaddq_s32(sum, vaddq_s32(vuzpq_s32(low, high).val[0], vuzpq_s32(low, high).val[1]));
#endif
}

#endif
