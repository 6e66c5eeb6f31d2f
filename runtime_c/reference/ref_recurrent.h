/* Reference RNN, GRU and LSTM: one time step of one sequence. */
#ifndef ALOHAC_REF_RECURRENT_H
#define ALOHAC_REF_RECURRENT_H

#include "alohac.h"

/* Weights are [gate, unit, inputs + units] and biases [gate, unit], with gates in ONNX's order. */
typedef struct {
    int inputs, units;
    const float *weights, *bias, *peepholes;
    float (*gate)(float), (*candidate)(float), (*squash)(float);
} ref_cell;

static inline float ref_dot(const float *a, const float *b, int length) {
    float sum = 0.0f;
    for (int i = 0; i < length; i++) sum += a[i] * b[i];
    return sum;
}

static inline const float *ref_weights(const ref_cell *cell, int gate, int unit) {
    return &cell->weights[(gate * cell->units + unit) * (cell->inputs + cell->units)];
}

static inline float ref_from_input(const ref_cell *cell, int gate, int unit, const float *x) {
    return cell->bias[gate * cell->units + unit] + ref_dot(ref_weights(cell, gate, unit), x, cell->inputs);
}

static inline float ref_from_state(const ref_cell *cell, int gate, int unit, const float *state) {
    return ref_dot(ref_weights(cell, gate, unit) + cell->inputs, state, cell->units);
}

static inline float ref_gate_sum(const ref_cell *cell, int gate, int unit, const float *x, const float *state) {
    return ref_from_input(cell, gate, unit, x) + ref_from_state(cell, gate, unit, state);
}

/* Each step writes the new hidden state to `next`. `extra` holds one value for each unit. */
static inline void ref_rnn_step(const ref_cell *cell, const float *x, const float *hidden, float *next,
                                float *extra) {
    (void)extra;
    for (int u = 0; u < cell->units; u++) next[u] = cell->candidate(ref_gate_sum(cell, 0, u, x, hidden));
}

static inline void ref_gru_step(const ref_cell *cell, const float *x, const float *hidden, float *next,
                                float *extra) {
    for (int u = 0; u < cell->units; u++) extra[u] = cell->gate(ref_gate_sum(cell, 1, u, x, hidden)) * hidden[u];
    for (int u = 0; u < cell->units; u++) {
        const float update = cell->gate(ref_gate_sum(cell, 0, u, x, hidden));
        next[u] = (1.0f - update) * cell->candidate(ref_gate_sum(cell, 2, u, x, extra)) + update * hidden[u];
    }
}

static inline void ref_gru_reset_after_step(const ref_cell *cell, const float *x, const float *hidden, float *next,
                                            float *extra) {
    (void)extra;
    for (int u = 0; u < cell->units; u++) {
        const float update = cell->gate(ref_gate_sum(cell, 0, u, x, hidden));
        const float reset = cell->gate(ref_gate_sum(cell, 1, u, x, hidden));
        const float carried = reset * (ref_from_state(cell, 2, u, hidden) + cell->bias[3 * cell->units + u]);
        next[u] = (1.0f - update) * cell->candidate(ref_from_input(cell, 2, u, x) + carried) + update * hidden[u];
    }
}

static inline float ref_lstm_gate(const ref_cell *cell, int gate, int unit, const float *x, const float *hidden,
                                  float memory) {
    const float peeped = cell->peepholes ? cell->peepholes[gate * cell->units + unit] * memory : 0.0f;
    return cell->gate(ref_gate_sum(cell, gate, unit, x, hidden) + peeped);
}

static inline void ref_lstm_step(const ref_cell *cell, const float *x, const float *hidden, float *next,
                                 float *memory) {
    for (int u = 0; u < cell->units; u++) {
        const float input = ref_lstm_gate(cell, 0, u, x, hidden, memory[u]);
        const float forget = ref_lstm_gate(cell, 2, u, x, hidden, memory[u]);
        memory[u] = forget * memory[u] + input * cell->candidate(ref_gate_sum(cell, 3, u, x, hidden));
        next[u] = ref_lstm_gate(cell, 1, u, x, hidden, memory[u]) * cell->squash(memory[u]);
    }
}

#endif
