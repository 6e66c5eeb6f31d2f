/* The kernel generator's primitives on Cortex-M4 and M7: scalar, with dot products of four inputs from SMLAD. */
#ifndef ALOHAC_ARM_DSP_H
#define ALOHAC_ARM_DSP_H

/* A tile takes every register, so whatever gcc hoists or keeps across its loops only spills. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns", "no-tree-loop-im", "no-move-loop-invariants", "ira-region=one", "no-strict-aliasing")
#endif

#include "alohac.h"

/* Volatile, here and below, which keeps the steps in the order that fits the registers. */
#define vi32_mla16 dsp_mla16
ALOHAC_INLINE int32_t dsp_mla16(int32_t a, int32_t b, int32_t sum) {
    __asm__ volatile("smlabb %0, %1, %2, %0" : "+r"(sum) : "r"(a), "r"(b));
    return sum;
}

#include "scalar.h"

/* Four numbers as two 16-bit pairs: the even ones and the odd ones of bytes, the first and the last two of halves. */
typedef struct {
    uint32_t a, b;
} dsp_quad;

ALOHAC_INLINE uint32_t dsp_word(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return word;
}

ALOHAC_INLINE dsp_quad dsp_signed_bytes(uint32_t word) {
    dsp_quad quad;
    __asm__("sxtb16 %0, %1" : "=r"(quad.a) : "r"(word));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(quad.b) : "r"(word));
    return quad;
}

ALOHAC_INLINE dsp_quad dsp_load_i8(const int8_t *from) { return dsp_signed_bytes(dsp_word(from)); }
ALOHAC_INLINE dsp_quad dsp_load_i16(const int16_t *from) { return (dsp_quad){dsp_word(from), dsp_word(from + 2)}; }

ALOHAC_INLINE dsp_quad dsp_load_u8(const uint8_t *from) {
    const uint32_t word = dsp_word(from);
    dsp_quad quad;
    __asm__("uxtb16 %0, %1" : "=r"(quad.a) : "r"(word));
    __asm__("uxtb16 %0, %1, ror #8" : "=r"(quad.b) : "r"(word));
    return quad;
}

/* Two bytes hold the first two numbers in their low halves, and the last two in their high halves. */
ALOHAC_INLINE dsp_quad dsp_load_i4(const uint8_t *from) {
    const uint32_t pair = (uint32_t)(from[0] | from[1] << 8), nibbles = (pair | pair << 12) & 0x0f0f0f0f;
    return dsp_signed_bytes(nibbles | (nibbles & 0x08080808) * 30);
}

/* Weights that were unpacked into scratch, which one instruction loads. */
ALOHAC_INLINE dsp_quad dsp_load_unpacked(const int16_t *from) {
    dsp_quad quad;
    __asm__ volatile("ldrd %0, %1, %2" : "=r"(quad.a), "=r"(quad.b) : "m"(*(const uint64_t *)(const void *)from));
    return quad;
}

ALOHAC_INLINE vi32 dsp_dot(dsp_quad x, dsp_quad w, vi32 sum) {
    __asm__ volatile("smlad %0, %1, %2, %0\n\tsmlad %0, %3, %4, %0" : "+&r"(sum) : "r"(x.a), "r"(w.a), "r"(x.b), "r"(w.b));
    return sum;
}

#endif
