/* The kernel generator's primitives that NEON and Helium share, in the vector extension of gcc and clang.
 * An instruction set's header first defines, as macros, those that it does better. `count` is always a constant. */
#ifndef ALOHAC_VECTORS128_H
#define ALOHAC_VECTORS128_H

#include "alohac.h"

typedef float vf32 __attribute__((vector_size(16)));
typedef int32_t vi32 __attribute__((vector_size(16)));
typedef uint32_t vu32 __attribute__((vector_size(16)));

#define EACH_LANE(type, lane) ((type){lane(0), lane(1), lane(2), lane(3)})

ALOHAC_INLINE vi32 vi32_splat(int32_t x) { return (vi32){x, x, x, x}; }
ALOHAC_INLINE vi32 vi32_select(vi32 mask, vi32 then, vi32 otherwise) { return (mask & then) | (~mask & otherwise); }

#define NARROW_VECTOR(type) typedef type narrow __attribute__((vector_size(4 * sizeof(type)), aligned(sizeof(type)), may_alias, unused))

/* Defines the widening load of one type. */
#define DEFINE_LOAD(name, type)                                        \
    ALOHAC_INLINE vi32 name(const type *from, int count) {             \
        NARROW_VECTOR(type);                                           \
        if (count == 4) return WIDEN(name, from);                      \
        return (vi32){from[0], from[count > 1], from[count > 2 ? 2 : 0], 0}; \
    }
#ifndef WIDEN
#define WIDEN(name, from) __builtin_convertvector(*(const narrow *)from, vi32)
#endif
DEFINE_LOAD(vi32_load_i8, int8_t)
DEFINE_LOAD(vi32_load_u8, uint8_t)
DEFINE_LOAD(vi32_load_i16, int16_t)
DEFINE_LOAD(vi32_load_u16, uint16_t)
DEFINE_LOAD(vi32_load_i32, int32_t)

/* Defines the store of values that fit one type. */
#define DEFINE_STORE(name, type)                                                  \
    ALOHAC_INLINE void name(void *to, vi32 x, int count) {                        \
        NARROW_VECTOR(type);                                                      \
        if (count == 4) NARROW(name, (type *)to, x);                              \
        else for (int lane = 0; lane < count; lane++) ((type *)to)[lane] = (type)x[lane]; \
    }
#ifndef NARROW
#define NARROW(name, to, x) *(narrow *)(to) = __builtin_convertvector(x, narrow)
#endif
DEFINE_STORE(vi32_store_8, int8_t)
DEFINE_STORE(vi32_store_16, int16_t)
DEFINE_STORE(vi32_store_32, int32_t)

ALOHAC_INLINE vi32 vi32_add(vi32 a, vi32 b) { return (vi32)((vu32)a + (vu32)b); }
ALOHAC_INLINE vi32 vi32_sub(vi32 a, vi32 b) { return (vi32)((vu32)a - (vu32)b); }
ALOHAC_INLINE vi32 vi32_mul(vi32 a, vi32 b) { return (vi32)((vu32)a * (vu32)b); }
#define vi32_mla16 vi32_mla
ALOHAC_INLINE vi32 vi32_shift_left(vi32 x, vi32 count) { return (vi32)((vu32)x << (vu32)(count & 31)); }
ALOHAC_INLINE vi32 vi32_shift_right(vi32 x, vi32 count) { return x >> (count & 31); }
ALOHAC_INLINE vi32 vi32_if_less(vi32 a, vi32 b, vi32 then, vi32 otherwise) { return vi32_select(a < b, then, otherwise); }
ALOHAC_INLINE vf32 vi32_to_float(vi32 x) { return __builtin_convertvector(x, vf32); }
ALOHAC_INLINE vi32 vi32_from_float(vf32 x) { return __builtin_convertvector((vf32)((vi32)x & (x == x)), vi32); }

#ifndef vi32_min
ALOHAC_INLINE vi32 vi32_min(vi32 a, vi32 b) { return vi32_if_less(b, a, b, a); }
ALOHAC_INLINE vi32 vi32_max(vi32 a, vi32 b) { return vi32_if_less(a, b, b, a); }
ALOHAC_INLINE vi32 vi32_mul_high(vi32 a, vi32 b) {
    typedef int64_t wide __attribute__((vector_size(32)));
    return __builtin_convertvector(__builtin_convertvector(a, wide) * __builtin_convertvector(b, wide) >> 32, vi32);
}
#endif

/* The first two of the four numbers are in the low halves of the bytes. */
ALOHAC_INLINE vi32 vi32_load_nibbles(const uint8_t *from) {
    return vi32_shift_left(vi32_splat(from[0] | from[1] << 8), (vi32){28, 20, 24, 16}) >> 28;
}

ALOHAC_INLINE vi32 vi32_lookup(const int16_t *table, vi32 index, int32_t last, int bits) {
#define LANE(i) alohac_lookup(table, index[i], last, bits)
    return EACH_LANE(vi32, LANE);
#undef LANE
}

ALOHAC_INLINE vf32 vf32_splat(float x) { return (vf32){x, x, x, x}; }
ALOHAC_INLINE vf32 vf32_load_first(const float *from, int count) { return (vf32)vi32_load_i32((const void *)from, count); }
ALOHAC_INLINE void vf32_store_first(float *to, vf32 x, int count) { vi32_store_32(to, (vi32)x, count); }
ALOHAC_INLINE vf32 vf32_load(const float *from) { return vf32_load_first(from, 4); }
ALOHAC_INLINE void vf32_store(float *to, vf32 x) { vf32_store_first(to, x, 4); }
ALOHAC_INLINE vf32 vf32_keep_first(vf32 x, int count, vf32 others) {
    return (vf32)vi32_select((vi32){0, 1, 2, 3} < count, (vi32)x, (vi32)others);
}

#ifndef vf32_fma
#define vf32_less(a, b) ((a) < (b))
ALOHAC_INLINE vf32 vf32_add(vf32 a, vf32 b) { return a + b; }
ALOHAC_INLINE vf32 vf32_sub(vf32 a, vf32 b) { return a - b; }
ALOHAC_INLINE vf32 vf32_mul(vf32 a, vf32 b) { return a * b; }
ALOHAC_INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 sum) { return a * b + sum; }
#endif
ALOHAC_INLINE vf32 vf32_div(vf32 a, vf32 b) { return a / b; }
ALOHAC_INLINE vf32 vf32_neg(vf32 x) { return (vf32)((vi32)x ^ INT32_MIN); }
ALOHAC_INLINE vf32 vf32_abs(vf32 x) { return (vf32)((vi32)x & INT32_MAX); }
ALOHAC_INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    return (vf32)vi32_select((vi32)vf32_less(a, b), (vi32)then, (vi32)otherwise);
}

/* A NaN in `a` comes through. */
#ifndef vf32_min
ALOHAC_INLINE vf32 vf32_min(vf32 a, vf32 b) { return vf32_if_less(b, a, b, a); }
ALOHAC_INLINE vf32 vf32_max(vf32 a, vf32 b) { return vf32_if_less(a, b, b, a); }
#endif

#define DEFINE_BY_LANE(name, function) \
    ALOHAC_INLINE vf32 name(vf32 x) { return (vf32){function(x[0]), function(x[1]), function(x[2]), function(x[3])}; }
DEFINE_BY_LANE(vf32_sqrt, sqrtf)
DEFINE_BY_LANE(vf32_floor, floorf)
DEFINE_BY_LANE(vf32_ceil, ceilf)
#ifndef vf32_round
DEFINE_BY_LANE(vf32_round, rintf)
#endif

ALOHAC_INLINE float vf32_sum(vf32 x) { return (x[0] + x[1]) + (x[2] + x[3]); }
ALOHAC_INLINE float vf32_largest(vf32 x) {
    x = vf32_max(x, (vf32){x[2], x[3], x[0], x[1]});
    return x[1] > x[0] ? x[1] : x[0];
}

/* The whole number nearest to x, for |x| < 256. */
ALOHAC_INLINE vf32 vf32_nearest(vf32 x) { return vi32_to_float(vi32_from_float(vf32_add(x, vf32_splat(256.5f))) - 256); }

/* x * 2^n for a whole n from -150 to 128, in two halves because 2^n itself may not be a float. */
ALOHAC_INLINE vf32 vf32_scale2(vf32 x, vf32 n) {
    const vi32 whole = __builtin_convertvector(n, vi32), half = whole >> 1;
    return vf32_mul(vf32_mul(x, (vf32)((half + 127) << 23)), (vf32)((whole - half + 127) << 23));
}

/* By their bits, because gcc 12 takes a NaN to equal itself in Helium. */
ALOHAC_INLINE vf32 vf32_if_equal(vf32 a, vf32 b, vf32 then, vf32 otherwise) {
    const vi32 same = ((vi32)a == (vi32)b) & ((vi32)vf32_abs(a) <= 0x7f800000);
    return (vf32)vi32_select(same | ((((vi32)a | (vi32)b) & INT32_MAX) == 0), (vi32)then, (vi32)otherwise);
}
ALOHAC_INLINE vi32 vf32_bits(vf32 x) { return (vi32)x; }
ALOHAC_INLINE vf32 vf32_from_bits(vi32 x) { return (vf32)x; }

#include "simd_math.h"
#include "simd_wide.h"

#endif
