/* The kernel generator's primitives in Helium (MVE). Its vectors flush tiny floats to zero. */
#ifndef ALOHAC_HELIUM_H
#define ALOHAC_HELIUM_H

#include <arm_mve.h>

#include "alohac.h"

#define WIDEN(name, from) ((vi32)helium_##name(from))
#define helium_vi32_load_i8 vldrbq_s32
#define helium_vi32_load_u8 vldrbq_u32
#define helium_vi32_load_i16 vldrhq_s32
#define helium_vi32_load_u16 vldrhq_u32
#define helium_vi32_load_i32 vldrwq_s32

#define NARROW(name, to, x) helium_##name(to, (int32x4_t)(x))
#define helium_vi32_store_8 vstrbq_s32
#define helium_vi32_store_16 vstrhq_s32
#define helium_vi32_store_32 vstrwq_s32

#define HELIUM_INTEGERS(function, a, b) ((vi32)function((int32x4_t)(a), (int32x4_t)(b)))
#define vi32_min(a, b) HELIUM_INTEGERS(vminq_s32, a, b)
#define vi32_max(a, b) HELIUM_INTEGERS(vmaxq_s32, a, b)
#define vi32_mul_high(a, b) HELIUM_INTEGERS(vmulhq_s32, a, b)

#define vf32_add vaddq_f32
#define vf32_sub vsubq_f32
#define vf32_mul vmulq_f32
#define vf32_less(a, b) ((a) < (b))
#define vf32_fma(a, b, sum) vfmaq_f32(sum, a, b)
#define vf32_round vrndnq_f32

#include "vectors128.h"

/* The dot products run along the inputs, and add into an even general register.
 * As volatile assembly they stay in the order that fits the registers. */
ALOHAC_INLINE int32_t helium_dot16(int8x16_t x, int8x16_t w, int32_t sum) {
    __asm__ volatile("vmladava.s8 %0, %q1, %q2" : "+Te"(sum) : "w"(x), "w"(w));
    return sum;
}

ALOHAC_INLINE int32_t helium_dot8(int16x8_t x, int16x8_t w, int32_t sum) {
    __asm__ volatile("vmladava.s16 %0, %q1, %q2" : "+Te"(sum) : "w"(x), "w"(w));
    return sum;
}

/* The first half of the numbers is in the low halves of the bytes. */
ALOHAC_INLINE int8x16_t helium_load_16_nibbles(const uint8_t *from) {
    const uint8x16_t twice = {0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7};
    const int8x16_t raise = {4, 4, 4, 4, 4, 4, 4, 4, 0, 0, 0, 0, 0, 0, 0, 0};
    return vshrq_n_s8(vshlq_s8(vldrbq_gather_offset_s8((const int8_t *)from, twice), raise), 4);
}

ALOHAC_INLINE int16x8_t helium_load_8_nibbles(const uint8_t *from) {
    const uint16x8_t twice = {0, 1, 2, 3, 0, 1, 2, 3};
    const int16x8_t raise = {12, 12, 12, 12, 8, 8, 8, 8};
    return vshrq_n_s16(vshlq_s16(vldrbq_gather_offset_s16((const int8_t *)from, twice), raise), 12);
}

#endif
