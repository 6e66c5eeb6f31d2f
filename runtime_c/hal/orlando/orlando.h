/* The API of ST's Orlando, as far as generated code calls it. ST publishes none: InstantiateConv and ExecuteConv are
 * the prototypes that ALOHA's deliverable D4.1 proposes, and all else here is alohac's own.
 * Tensors are [feature, row, column]. Functions return false if they fail. */
#ifndef ORLANDO_H
#define ORLANDO_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Sets of units: the convolution accelerators and the DSPs. */
#define ORLANDO_CA(number) (1u << (number))
#define ORLANDO_DSP(number) (0x100u << (number))
#define ORLANDO_ALL_CAS 0xffu
#define ORLANDO_ALL_DSPS 0xffff00u

/* What D4.1's prototype leaves open. A sum of 40 bits starts at the 16-bit bias shifted left, and is then shifted
 * right, rounded half up and saturated. */
typedef struct {
    uint32_t units; /* one DSP, one accelerator, or a chain of them that share the input features */
    unsigned kernel[2], row_stride;
    unsigned pads[4]; /* top, left, bottom, right */
    bool depthwise;   /* on a DSP only */
    unsigned bias_shift, shift;
    bool relu;
    unsigned weight_bits;    /* of weights [output, input, row, column]: 8 or 16, or for codes 4 or 8 */
    const int16_t *codebook; /* if set, the weights are indices into it, the first in a byte's low half */
    bool wide;               /* results of 32 bits, for a later accumulation */
} OrlandoConvOptions;

/* Reserves `count` consecutive identifiers, and gives them back. */
bool AllocateKernels(unsigned count, unsigned *first_id);
void ReleaseKernels(unsigned first_id);

/* Once for each kernel, in this order. The options must stay where they are. */
bool ConfigureConv(unsigned id, const OrlandoConvOptions *options);
bool InstantiateConv(unsigned id, void *pointer_to_input_tensor, void *pointer_to_output_tensor,
                     void *pointer_to_weights, void *pointer_to_bias, unsigned stride, unsigned number_input_features,
                     unsigned number_output_features, unsigned feature_height, unsigned feature_width,
                     unsigned precision);

/* Each starts a job on idle units. The jobs of an epoch run side by side, until WaitEpoch has seen them all end. */
bool ExecuteConv(unsigned id);
bool DispatchTask(uint32_t dsp, void (*task)(void));
bool WaitEpoch(void);

/* A bank that is switched off loses its contents. Banks are numbered as the architecture file lists them. */
void PowerUnits(uint32_t units, bool on);
void PowerBank(unsigned bank, bool on);
void SetOperatingPoint(uint32_t units, unsigned megahertz, unsigned millivolts);

/* Only the emulator has this: it cannot know from an address which bank that is. */
bool EmulateBank(unsigned bank, void *start, size_t bytes);

#ifdef __cplusplus
}
#endif

#endif
