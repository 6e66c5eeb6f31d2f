/* The integer primitives that AVX2 and AVX-512 build in the same way. */
#ifndef ALOHAC_X86_DOTS_H
#define ALOHAC_X86_DOTS_H

/* Four bytes, or two 16-bit numbers, in every lane. As assembly, or gcc keeps those that a neighbouring pixel will read
 * in general registers and on the stack, which halves the speed. */
ALOHAC_INLINE vi32 vi32_splat_group(const void *from) {
    typedef struct { char bytes[4]; } group;
    vi32 x;
    __asm__("vpbroadcastd %1, %0" : "=v"(x) : "m"(*(const group *)from));
    return x;
}

ALOHAC_INLINE vi32 vi32_load_groups(const void *from) { return vi32_load_i32(from, sizeof(vi32) / 4); }

ALOHAC_INLINE vi32 vi32_dot2(vi32 x, vi32 w, vi32 sum) { return vi32_add(sum, vi32_pair_products(x, w)); }

/* Of two factors that fit 16 bits. */
ALOHAC_INLINE vi32 vi32_mla16(vi32 a, vi32 b, vi32 sum) { return vi32_dot2(a, vi32_and(b, vi32_splat(0xffff)), sum); }

/* Unsigned times signed bytes, through 16 bits, because vpmaddubsw would saturate. */
ALOHAC_INLINE vi32 vi32_dot4(vi32 x, vi32 w, vi32 sum) {
    sum = vi32_dot2(vi32_and(x, vi32_splat(0x00ff00ff)), vi32_signed_high_bytes(vi32_raise_low_bytes(w)), sum);
    return vi32_dot2(vi32_high_bytes(x), vi32_signed_high_bytes(w), sum);
}

/* As alohac_lookup. One gather brings an entry and its neighbour. */
ALOHAC_INLINE vi32 vi32_lookup(const int16_t *table, vi32 index, int32_t last, int bits) {
    const vi32 half = vi32_splat(16), shift = vi32_splat(bits);
    index = vi32_min(vi32_max(index, vi32_splat(0)), vi32_splat(last));
    const vi32 pair = vi32_gather_pairs(table, vi32_shift_right(index, shift));
    const vi32 below = vi32_shift_right(vi32_shift_left(pair, half), half);
    if (!bits) return below;
    const vi32 rise = vi32_mul(vi32_sub(vi32_shift_right(pair, half), below), vi32_and(index, vi32_splat((1 << bits) - 1)));
    return vi32_add(below, vi32_shift_right(vi32_add(rise, vi32_splat(1 << bits >> 1)), shift));
}

#endif
