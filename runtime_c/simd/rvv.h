/* The kernel generator's primitives in RISC-V vectors: the 4 lanes that every such processor has. */
#ifndef ALOHAC_RVV_H
#define ALOHAC_RVV_H

#include <riscv_vector.h>

#include "alohac.h"

typedef vfloat32m1_t vf32;
typedef vint32m1_t vi32;

#define RVV(name, ...) __riscv_##name(__VA_ARGS__, 4)
#define DEFINE_BINARY(type, name, intrinsic) ALOHAC_INLINE type name(type a, type b) { return RVV(intrinsic, a, b); }
#define AS_UNSIGNED __riscv_vreinterpret_u32m1
#define AS_SIGNED __riscv_vreinterpret_i32m1

ALOHAC_INLINE vi32 vi32_splat(int32_t x) { return RVV(vmv_v_x_i32m1, x); }
ALOHAC_INLINE vi32 vi32_load_i8(const int8_t *from, int count) { return RVV(vsext_vf4, __riscv_vle8_v_i8mf4(from, count)); }
ALOHAC_INLINE vi32 vi32_load_u8(const uint8_t *from, int count) {
    return AS_SIGNED(RVV(vzext_vf4, __riscv_vle8_v_u8mf4(from, count)));
}
ALOHAC_INLINE vi32 vi32_load_i16(const int16_t *from, int count) {
    return RVV(vsext_vf2, __riscv_vle16_v_i16mf2(from, count));
}
ALOHAC_INLINE vi32 vi32_load_u16(const uint16_t *from, int count) {
    return AS_SIGNED(RVV(vzext_vf2, __riscv_vle16_v_u16mf2(from, count)));
}
ALOHAC_INLINE vi32 vi32_load_i32(const int32_t *from, int count) { return __riscv_vle32_v_i32m1(from, count); }

/* The stores take values that fit their type. */
ALOHAC_INLINE void vi32_store_8(void *to, vi32 x, int count) { __riscv_vse8((int8_t *)to, RVV(vncvt_x, RVV(vncvt_x, x)), count); }
ALOHAC_INLINE void vi32_store_16(void *to, vi32 x, int count) { __riscv_vse16((int16_t *)to, RVV(vncvt_x, x), count); }
ALOHAC_INLINE void vi32_store_32(void *to, vi32 x, int count) { __riscv_vse32((int32_t *)to, x, count); }

DEFINE_BINARY(vi32, vi32_add, vadd)
DEFINE_BINARY(vi32, vi32_sub, vsub)
DEFINE_BINARY(vi32, vi32_mul, vmul)
DEFINE_BINARY(vi32, vi32_mul_high, vmulh)
DEFINE_BINARY(vi32, vi32_min, vmin)
DEFINE_BINARY(vi32, vi32_max, vmax)
ALOHAC_INLINE vi32 vi32_mla16(vi32 a, vi32 b, vi32 sum) { return RVV(vmacc, sum, a, b); }
ALOHAC_INLINE vi32 vi32_shift_left(vi32 x, vi32 count) { return RVV(vsll, x, AS_UNSIGNED(count)); }
ALOHAC_INLINE vi32 vi32_shift_right(vi32 x, vi32 count) { return RVV(vsra, x, AS_UNSIGNED(count)); }
ALOHAC_INLINE vi32 vi32_if_less(vi32 a, vi32 b, vi32 then, vi32 otherwise) {
    return RVV(vmerge, otherwise, then, RVV(vmslt, a, b));
}

/* The first two of the four numbers are in the low halves of the bytes. */
ALOHAC_INLINE vi32 vi32_load_nibbles(const uint8_t *from) {
    static const int32_t raise[] = {28, 20, 24, 16};
    return RVV(vsra, vi32_shift_left(vi32_splat(from[0] | from[1] << 8), vi32_load_i32(raise, 4)), 28);
}

/* As alohac_lookup. */
ALOHAC_INLINE vi32 vi32_lookup(const int16_t *table, vi32 index, int32_t last, int bits) {
    index = RVV(vmin, RVV(vmax, index, 0), last);
    const vuint32m1_t offsets = RVV(vsll, AS_UNSIGNED(RVV(vsra, index, bits)), 1);
    const vi32 below = RVV(vsext_vf2, RVV(vluxei32, table, offsets)), above = RVV(vsext_vf2, RVV(vluxei32, table + 1, offsets));
    const vi32 rise = vi32_mul(vi32_sub(above, below), RVV(vand, index, (1 << bits) - 1));
    return vi32_add(below, RVV(vsra, RVV(vadd, rise, 1 << bits >> 1), bits));
}

ALOHAC_INLINE vf32 vf32_splat(float x) { return RVV(vfmv_v_f_f32m1, x); }
ALOHAC_INLINE vf32 vf32_load(const float *from) { return RVV(vle32_v_f32m1, from); }
ALOHAC_INLINE vf32 vf32_load_first(const float *from, int count) { return __riscv_vle32_v_f32m1(from, count); }
ALOHAC_INLINE void vf32_store(float *to, vf32 x) { RVV(vse32, to, x); }
ALOHAC_INLINE void vf32_store_first(float *to, vf32 x, int count) { __riscv_vse32(to, x, count); }
ALOHAC_INLINE vf32 vf32_keep_first(vf32 x, int count, vf32 others) { return __riscv_vmv_v_tu(others, x, count); }

DEFINE_BINARY(vf32, vf32_add, vfadd)
DEFINE_BINARY(vf32, vf32_sub, vfsub)
DEFINE_BINARY(vf32, vf32_mul, vfmul)
DEFINE_BINARY(vf32, vf32_div, vfdiv)
ALOHAC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 sum) { return RVV(vfmacc, sum, a, b); }
ALOHAC_INLINE vf32 vf32_neg(vf32 x) { return RVV(vfneg, x); }
ALOHAC_INLINE vf32 vf32_abs(vf32 x) { return RVV(vfabs, x); }
ALOHAC_INLINE vf32 vf32_sqrt(vf32 x) { return RVV(vfsqrt, x); }
ALOHAC_INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return RVV(vmerge, otherwise, then, RVV(vmflt, a, b));
}

/* A NaN in `a` comes through. */
ALOHAC_INLINE vf32 vf32_min(vf32 a, vf32 b) { return vf32_if_less(b, a, b, a); }
ALOHAC_INLINE vf32 vf32_max(vf32 a, vf32 b) { return vf32_if_less(a, b, b, a); }

ALOHAC_INLINE float vf32_sum(vf32 x) { return __riscv_vfmv_f(RVV(vfredusum, x, vf32_splat(0.0f))); }
ALOHAC_INLINE float vf32_largest(vf32 x) { return __riscv_vfmv_f(RVV(vfredmax, x, x)); }

ALOHAC_INLINE vf32 vi32_to_float(vi32 x) { return RVV(vfcvt_f, x); }
ALOHAC_INLINE vf32 vf32_nearest(vf32 x) { return vi32_to_float(RVV(vfcvt_x, x)); }

/* From 2^23 on, every float is whole. */
ALOHAC_INLINE vf32 vf32_round(vf32 x) { return vf32_if_less(vf32_abs(x), vf32_splat(0x1p23f), vf32_nearest(x), x); }
ALOHAC_INLINE vf32 vf32_floor(vf32 x) { return vf32_if_less(x, vf32_round(x), RVV(vfsub, vf32_round(x), 1.0f), vf32_round(x)); }
ALOHAC_INLINE vf32 vf32_ceil(vf32 x) { return vf32_neg(vf32_floor(vf32_neg(x))); }

/* Toward zero, and NaN gives zero. QEMU 7.2 crashes on the instruction that truncates. */
ALOHAC_INLINE vi32 vi32_from_float(vf32 x) {
    return RVV(vmerge, RVV(vfcvt_x, RVV(vfsgnj, vf32_floor(vf32_abs(x)), x)), 0, RVV(vmfne, x, x));
}

ALOHAC_INLINE vf32 vf32_power_of_two(vi32 n) { return __riscv_vreinterpret_f32m1(RVV(vsll, RVV(vadd, n, 127), 23)); }

/* x * 2^n for a whole n from -150 to 128, in two halves because 2^n itself may not be a float. */
ALOHAC_INLINE vf32 vf32_scale2(vf32 x, vf32 n) {
    const vi32 whole = RVV(vfcvt_x, n), half = RVV(vsra, whole, 1);
    return vf32_mul(vf32_mul(x, vf32_power_of_two(half)), vf32_power_of_two(vi32_sub(whole, half)));
}

ALOHAC_INLINE vf32 vf32_if_equal(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return RVV(vmerge, otherwise, then, RVV(vmfeq, a, b));
}
ALOHAC_INLINE vi32 vf32_bits(vf32 x) { return AS_SIGNED(x); }
ALOHAC_INLINE vf32 vf32_from_bits(vi32 x) { return __riscv_vreinterpret_f32m1(x); }

#include "simd_math.h"
#include "simd_wide.h"

#endif
