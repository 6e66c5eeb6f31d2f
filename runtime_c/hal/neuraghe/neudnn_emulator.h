/* What the emulator offers beyond NeuDNN. */
#ifndef NEUDNN_EMULATOR_H
#define NEUDNN_EMULATOR_H

#include <stdint.h>

/* Totals of all finished jobs. Cycles are the engine's multiplier passes alone: no transfers or set-up. */
typedef struct {
    uint64_t jobs, cycles, bytes_moved, shared_bytes;
} neudnn_counters;

neudnn_counters neudnn_emulator_counters(void);

#endif
