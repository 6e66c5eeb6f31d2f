/* The kernel generator's primitives in NEON, for ARMv7 and AArch64. ARMv7 flushes tiny floats to zero. */
#ifndef ALOHAC_NEON_H
#define ALOHAC_NEON_H

#ifndef __ARM_NEON
#include "neon_twin.h"
#else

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

ALOHAC_INLINE int8x16_t neon_load_nibbles(const uint8_t *from) {
    const int8x8_t pairs = vreinterpret_s8_u8(vld1_u8(from));
    return vshrq_n_s8(vcombine_s8(vshl_n_s8(pairs, 4), pairs), 4);
}

/* Four inputs a step, as 16-bit lanes, each of which multiplies a row of four weights. */
typedef struct {
    int16x8_t first, last;
} neon_rows;

ALOHAC_INLINE int16x4_t neon_inputs_i8(const int8_t *from) { return vget_low_s16(vmovl_s8(neon_four_bytes(from))); }
ALOHAC_INLINE int16x4_t neon_inputs_u8(const uint8_t *from) {
    return vreinterpret_s16_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_s8(neon_four_bytes(from)))));
}

ALOHAC_INLINE neon_rows neon_widened(int8x16_t x) { return (neon_rows){vmovl_s8(vget_low_s8(x)), vmovl_s8(vget_high_s8(x))}; }
ALOHAC_INLINE neon_rows neon_load_i16(const int16_t *from) { return (neon_rows){vld1q_s16(from), vld1q_s16(from + 8)}; }
ALOHAC_INLINE neon_rows neon_load_i8(const int8_t *from) { return neon_widened(vld1q_s8(from)); }
ALOHAC_INLINE neon_rows neon_load_i4(const uint8_t *from) { return neon_widened(neon_load_nibbles(from)); }

ALOHAC_INLINE vi32 neon_dot_lanes(int16x4_t x, neon_rows w, vi32 sum) {
    sum = vmlal_lane_s16(vmlal_lane_s16(sum, vget_low_s16(w.first), x, 0), vget_high_s16(w.first), x, 1);
    return vmlal_lane_s16(vmlal_lane_s16(sum, vget_low_s16(w.last), x, 2), vget_high_s16(w.last), x, 3);
}

#ifdef __ARM_FEATURE_DOTPROD
ALOHAC_INLINE int8x16_t neon_splat_bytes(const int8_t *from) { return vreinterpretq_s8_s32(neon_splat_group(from)); }
ALOHAC_INLINE vi32 neon_dot4(int8x16_t x, int8x16_t w, vi32 sum) { return vdotq_s32(sum, x, w); }
#endif

#endif
#endif
