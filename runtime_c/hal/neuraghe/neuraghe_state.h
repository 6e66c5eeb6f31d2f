/* What a model holds of the engine between model_init and model_deinit. It lies at the start of the arena. */
#ifndef NEURAGHE_STATE_H
#define NEURAGHE_STATE_H

#include "alohac.h"
#include "neudnn.h"

#ifndef NEURAGHE_BITSTREAM
#define NEURAGHE_BITSTREAM "bitstream.bin"
#endif

typedef struct {
    SOCMAP soc;
    SPATCONV conv;
    DATA *weights;
    unsigned char *ddr; /* the tensors that the engine reads and writes */
    int jobs[15];
} neu_state;

ALOHAC_INLINE void neu_close(neu_state *state) {
    if (state->ddr) neu_DDRfree(state->ddr);
    if (state->conv) spatconv_destroy(state->conv);
    if (state->soc) munmap_soc(&state->soc);
    *state = (neu_state){0};
}

ALOHAC_INLINE RET neu_open(neu_state *state, int weight_words, size_t tensor_bytes) {
    char bitstream[] = NEURAGHE_BITSTREAM;
    *state = (neu_state){0};
    init_soc(&state->soc, &state->weights, weight_words, 0, bitstream);
    if (state->soc && (state->conv = spatconv_create()) && (state->ddr = neu_DDRmalloc(tensor_bytes))) return OK;
    neu_close(state);
    return ERR;
}

ALOHAC_INLINE void neu_describe(SPATCONV conv, DATA *slots, size_t inputs, size_t outputs, size_t taps, size_t maxog) {
    *conv = (struct spatconv){
        .kernel = slots,
        .pin = inputs,
        .pout = outputs,
        .kern_s = {outputs, inputs, taps, taps},
        .maxog = maxog,
        .dil = {1, 1},
    };
}

#endif
