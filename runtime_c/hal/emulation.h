/* What the platforms' emulators share. Like the drivers that they stand in for, they keep global state: use each
 * from one thread at a time. */
#ifndef ALOHAC_EMULATION_H
#define ALOHAC_EMULATION_H

#include <stdio.h>
#include <stdlib.h>

#include "alohac.h"

/* Totals of all finished jobs. `macs` leaves out the kernels and the taps that are only zero padding. */
typedef struct {
    uint64_t jobs, macs, cycles, bytes_moved;
} emulation_counters;

enum { EMULATION_POISON = 0x5a, EMULATION_ALIGNMENT = 128 };

/* Prints why a call is refused, if there is a reason. */
static inline bool emulation_refuses(const char *platform, const char *reason) {
    if (reason) fprintf(stderr, "%s emulator: %s\n", platform, reason);
    return reason != NULL;
}

typedef struct {
    const void *start;
    size_t bytes;
} emulation_range;

static inline bool emulation_overlap(emulation_range a, emulation_range b) {
    const uintptr_t first = (uintptr_t)a.start, second = (uintptr_t)b.start;
    return a.bytes && b.bytes && first < second + b.bytes && second < first + a.bytes;
}

static inline bool emulation_contains(emulation_range outer, emulation_range inner) {
    const uintptr_t offset = (uintptr_t)inner.start - (uintptr_t)outer.start;
    return offset <= outer.bytes && inner.bytes <= outer.bytes - offset;
}

static inline void emulation_poison(emulation_range range) {
    if (range.bytes) memset((void *)(uintptr_t)range.start, EMULATION_POISON, range.bytes);
}

/* A job runs only when it is waited for. Until then its result is poison, and what it reads must not change. */
static inline uint32_t emulation_checksum(const emulation_range ranges[], int count) {
    uint32_t sum = 0;
    for (const emulation_range *range = ranges; range < ranges + count; range++) {
        const unsigned char *bytes = range->start;
        for (size_t i = 0; i < range->bytes; i++) sum += bytes[i] * (uint32_t)(2 * i + 1);
    }
    return sum;
}

/* The memory that a driver hands out. */
typedef struct emulation_block {
    struct emulation_block *next;
    emulation_range range;
} emulation_block;

typedef struct {
    size_t free_bytes;
    emulation_block *blocks;
} emulation_heap;

static inline void *emulation_allocate(emulation_heap *heap, size_t bytes) {
    emulation_block *block = bytes <= heap->free_bytes ? malloc(sizeof *block + EMULATION_ALIGNMENT + bytes) : NULL;
    if (!block) return NULL;
    unsigned char *memory = (unsigned char *)(block + 1);
    memory += -(uintptr_t)memory % EMULATION_ALIGNMENT;
    *block = (emulation_block){heap->blocks, {memory, bytes}};
    emulation_poison(block->range);
    heap->blocks = block;
    heap->free_bytes -= bytes;
    return memory;
}

static inline void emulation_free(emulation_heap *heap, const void *memory) {
    for (emulation_block **link = &heap->blocks; *link; link = &(*link)->next) {
        emulation_block *block = *link;
        if (block->range.start != memory) continue;
        *link = block->next;
        heap->free_bytes += block->range.bytes;
        free(block);
        return;
    }
}

static inline bool emulation_is_allocated(const emulation_heap *heap, emulation_range range) {
    for (const emulation_block *block = heap->blocks; block; block = block->next) {
        if (emulation_contains(block->range, range)) return true;
    }
    return false;
}

/* Of weights [outputs, inputs], those whose row and whose column both hold something other than zero. */
static inline uint64_t emulation_used_weights(const void *weights, size_t outputs, size_t inputs, size_t weight_bytes) {
    static const unsigned char zero[8] = {0};
    const unsigned char *bytes = weights;
    uint64_t rows = 0, columns = 0;
    for (size_t o = 0, i = 0; o < outputs; o++, rows += i < inputs) {
        for (i = 0; i < inputs && !memcmp(&bytes[(o * inputs + i) * weight_bytes], zero, weight_bytes);) i++;
    }
    for (size_t i = 0, o = 0; i < inputs; i++, columns += o < outputs) {
        for (o = 0; o < outputs && !memcmp(&bytes[(o * inputs + i) * weight_bytes], zero, weight_bytes);) o++;
    }
    return rows * columns;
}

#endif
