/* What the self-test and the runner know of a model. test/ports.c defines it. */
#ifndef ALOHAC_HARNESS_H
#define ALOHAC_HARNESS_H

#include <stddef.h>

typedef struct {
    const char *name;
    size_t bytes, element_bytes, arena_offset;
    char kind;          /* 'f', 'i' or 'u' */
    const void *golden; /* an input, or the output that it must give */
    double tolerance;
} harness_port;

extern const harness_port harness_ports[]; /* the inputs, then the outputs */
extern const int harness_inputs, harness_port_count, harness_steps;
extern const size_t harness_arena_bytes;

/* Storage of exactly the stated sizes, so that a sanitizer sees any access beyond them. */
extern unsigned char harness_arena[];
extern void *const harness_buffers[];

int harness_init(void);
int harness_run(void *const tensors[]);
void harness_deinit(void);

/* Prints an emulator's counters as "name value" lines. */
void harness_print_counters(void);

/* Called by a traced build when a step has finished a result. */
void harness_trace(int step, const void *result, size_t bytes);

#endif
