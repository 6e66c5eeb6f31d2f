/* What the self-test and the runner know of a model, which test/ports.c defines, and of the system under them. */
#ifndef ALOHAC_HARNESS_H
#define ALOHAC_HARNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HARNESS_MAX_PORTS = 120 };

typedef struct {
    const char *name;
    size_t bytes, element_bytes, arena_offset;
    char kind;          /* 'f', 'i', 'u' or 'b' */
    bool is_state;
    const void *golden; /* an input, or the output that it must give */
    double tolerance;
    float (*decoded)(const void *codes, size_t index); /* for a narrow float, or integers that floats decide */
} harness_port;

extern const harness_port harness_ports[]; /* the inputs, then the outputs */
extern const int harness_inputs, harness_port_count, harness_steps;
extern const size_t harness_arena_bytes;

/* Storage of exactly the stated sizes, so that a sanitizer sees any access beyond them. */
extern unsigned char harness_arena[];
extern void *const harness_buffers[];
extern uint64_t harness_step_times[][2]; /* of this round, and the best */

int harness_init(void);
int harness_run(void *const tensors[]);
void harness_deinit(void);

/* Prints an emulator's counters as "name value" lines. */
void harness_print_counters(void);

/* Called by a traced build when a step has finished a result. */
void harness_trace(int step, const void *result, size_t bytes);

/* The system: an operating system, or a bare board. Nothing else in the tests needs a heap or stdio. */
void harness_print(const char *text);
int harness_open(const char *name, bool for_writing); /* negative on failure */
bool harness_read(int file, void *to, size_t bytes);
bool harness_write(int file, const void *from, size_t bytes);
uint64_t harness_clock(void); /* instructions where they are counted, else nanoseconds */

static inline void harness_print_number(const char *before, uint64_t number, const char *after) {
    char digits[21] = {0}, *first = &digits[20];
    do *--first = (char)('0' + number % 10);
    while (number /= 10);
    harness_print(before), harness_print(first), harness_print(after);
}

#endif
