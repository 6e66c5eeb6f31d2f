/* NEON's primitives for other processors, with the same lanes and the same packed weights. */
#ifndef ALOHAC_NEON_TWIN_H
#define ALOHAC_NEON_TWIN_H

#include "vectors128.h"

typedef vi32 int16x4_t;
typedef struct {
    vi32 row[4];
} neon_rows;

#define neon_inputs_i8(from) vi32_load_i8(from, 4)
#define neon_inputs_u8(from) vi32_load_u8(from, 4)
#define vld1_s16(from) vi32_load_i16(from, 4)

#define NEON_ROWS(load, from) ((neon_rows){{load(from, 4), load(from + 4, 4), load(from + 8, 4), load(from + 12, 4)}})
ALOHAC_INLINE neon_rows neon_load_i16(const int16_t *from) { return NEON_ROWS(vi32_load_i16, from); }
ALOHAC_INLINE neon_rows neon_load_i8(const int8_t *from) { return NEON_ROWS(vi32_load_i8, from); }

ALOHAC_INLINE neon_rows neon_load_i4(const uint8_t *from) {
    const vu32 first = (vu32)vi32_load_u8(from, 4), last = (vu32)vi32_load_u8(from + 4, 4);
    return (neon_rows){
        {(vi32)(first << 28) >> 28, (vi32)(last << 28) >> 28, (vi32)(first << 24) >> 28, (vi32)(last << 24) >> 28}};
}

ALOHAC_INLINE vi32 neon_dot_lanes(int16x4_t x, neon_rows w, vi32 sum) {
    sum = vi32_mla(vi32_splat(x[1]), w.row[1], vi32_mla(vi32_splat(x[0]), w.row[0], sum));
    return vi32_mla(vi32_splat(x[3]), w.row[3], vi32_mla(vi32_splat(x[2]), w.row[2], sum));
}

#endif
