/* HVX's primitives in plain C, with the same lanes and the same packed weights. */
#ifndef ALOHAC_HVX_TWIN_H
#define ALOHAC_HVX_TWIN_H

#include <stdlib.h>

#include "alohac.h"

enum { HVX_LANES = 32 };

typedef struct {
    int32_t lane[HVX_LANES];
} vi32;

/* The emulator's count of products, without the lanes whose weights are only zeros. */
extern uint64_t hvx_products;

/* Inlined, these would take far longer to compile than to run. */
#if defined(__GNUC__)
#define HVX_TWIN static __attribute__((noinline, unused))
#else
#define HVX_TWIN static
#endif

#define HVX_BY_LANE(name, parameters, value)                \
    HVX_TWIN vi32 name parameters {                         \
        vi32 result;                                        \
        for (int i = 0; i < HVX_LANES; i++) result.lane[i] = (int32_t)(value); \
        return result;                                      \
    }
#define HVX_OF_TWO(name, value) HVX_BY_LANE(name, (vi32 a, vi32 b), value)
#define HVX_LOAD(name, type) HVX_BY_LANE(name, (const type *from, int count), i < count ? from[i] : 0)
#define HVX_STORE(name, type)                                             \
    HVX_TWIN void name(void *to, vi32 x, int count) {                     \
        for (int i = 0; i < count; i++) ((type *)to)[i] = (type)x.lane[i]; \
    }

HVX_LOAD(vi32_load_i8, int8_t)
HVX_LOAD(vi32_load_u8, uint8_t)
HVX_LOAD(vi32_load_i16, int16_t)
HVX_LOAD(vi32_load_u16, uint16_t)
HVX_LOAD(vi32_load_i32, int32_t)
HVX_STORE(vi32_store_8, int8_t)
HVX_STORE(vi32_store_16, int16_t)
HVX_STORE(vi32_store_32, int32_t)

HVX_BY_LANE(vi32_splat, (int32_t x), x)
HVX_OF_TWO(vi32_add, (uint32_t)a.lane[i] + (uint32_t)b.lane[i])
HVX_OF_TWO(vi32_sub, (uint32_t)a.lane[i] - (uint32_t)b.lane[i])
HVX_OF_TWO(vi32_mul, (uint32_t)a.lane[i] * (uint32_t)b.lane[i])
HVX_OF_TWO(vi32_mul_high, alohac_mul_high(a.lane[i], b.lane[i]))
HVX_OF_TWO(vi32_min, b.lane[i] < a.lane[i] ? b.lane[i] : a.lane[i])
HVX_OF_TWO(vi32_max, b.lane[i] > a.lane[i] ? b.lane[i] : a.lane[i])
HVX_OF_TWO(vi32_shift_left, (uint32_t)a.lane[i] << (b.lane[i] & 31))
HVX_OF_TWO(vi32_shift_right, a.lane[i] >> (b.lane[i] & 31))
HVX_BY_LANE(vi32_if_less, (vi32 a, vi32 b, vi32 then, vi32 otherwise),
            a.lane[i] < b.lane[i] ? then.lane[i] : otherwise.lane[i])
HVX_BY_LANE(vi32_lookup, (const int16_t *table, vi32 index, int32_t last, int bits),
            alohac_lookup(table, index.lane[i], last, bits))

HVX_TWIN vi32 vi32_mla16(vi32 x, vi32 weights, vi32 sum) {
    for (int i = 0; i < HVX_LANES; i++) hvx_products += weights.lane[i] != 0;
    return vi32_add(sum, vi32_mul(x, weights));
}

HVX_TWIN int32_t hvx_aligned_word(const void *from) {
    if ((uintptr_t)from % 4) abort();
    return hvx_word(from);
}

/* Each lane holds four weights of 8 bits, or two of 16, the first in its lowest bits. */
HVX_BY_LANE(hvx_bytes, (const int8_t *from), hvx_word(&from[4 * i]))
HVX_BY_LANE(hvx_halves, (const int16_t *from), hvx_word(&from[2 * i]))
HVX_BY_LANE(hvx_bytes_as_halves, (const int8_t *from), (uint16_t)from[2 * i] | (uint32_t)from[2 * i + 1] << 16)

HVX_TWIN vi32 hvx_nibbles(const uint8_t *from) {
    int8_t weights[4 * HVX_LANES];
    for (int i = 0; i < 4 * HVX_LANES; i++) weights[i] = (int8_t)((int8_t)(from[i % 64] << (i < 64 ? 4 : 0)) >> 4);
    return hvx_bytes(weights);
}

HVX_TWIN vi32 hvx_dot4(vi32 x, vi32 weights, vi32 sum) {
    int32_t used = 0;
    for (int i = 0; i < HVX_LANES; i++) {
        const uint32_t a = (uint32_t)x.lane[i], w = (uint32_t)weights.lane[i];
        const int32_t low = (uint8_t)a * (int8_t)w + (uint8_t)(a >> 8) * (int8_t)(w >> 8);
        const int32_t high = (uint8_t)(a >> 16) * (int8_t)(w >> 16) + (uint8_t)(a >> 24) * (int8_t)(w >> 24);
        sum.lane[i] = (int32_t)((uint32_t)sum.lane[i] + (uint32_t)(low + high));
        used += w != 0;
    }
    hvx_products += 4 * (uint64_t)used;
    return sum;
}

HVX_TWIN vi32 hvx_dot2(int32_t x, vi32 weights, vi32 sum) {
    int32_t used = 0;
    for (int i = 0; i < HVX_LANES; i++) {
        const int32_t w = weights.lane[i];
        sum.lane[i] =
            (int32_t)((uint32_t)sum.lane[i] + (uint32_t)((int16_t)x * (int16_t)w) + (uint32_t)((x >> 16) * (w >> 16)));
        used += w != 0;
    }
    hvx_products += 2 * (uint64_t)used;
    return sum;
}

#endif
