/* Drives the model for `alohac run`, `verify` and `bench`.
 *   runner run IN OUT    reads raw samples, and writes their outputs; a traced build writes each step's first
 *   runner bench SECONDS times the golden input, and prints "name value" lines; a traced build times each step */
#define _POSIX_C_SOURCE 200809L

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "../runtime/alohac.h"
#include "harness.h"

enum { MAX_PORTS = 120, PAINTED_BYTES = 256 * 1024, PAINT = 0xa5, MIN_ROUNDS = 3 };

static void *tensors[MAX_PORTS];
static FILE *results;
static double *step_seconds, last_event;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static void fail(const char *problem) {
    fprintf(stderr, "%s\n", problem);
    exit(1);
}

void harness_trace(int step, const void *result, size_t bytes) {
    if (results && fwrite(result, 1, bytes, results) != bytes) fail("cannot write the trace");
    if (step_seconds) {
        const double event = now();
        step_seconds[step] += event - last_event;
        last_event = event;
    }
}

static void run_model(void) {
    if (harness_run(tensors)) fail("the model returned an error");
}

static int read_sample(FILE *samples) {
    if (fgetc(samples) == EOF) return 0; /* a byte leads each sample, because a model may have no input */
    for (int p = 0; p < harness_inputs; p++) {
        if (fread(tensors[p], harness_ports[p].bytes, 1, samples) != 1) fail("a sample is cut short");
    }
    return 1;
}

static void run(const char *samples_path, const char *results_path) {
    FILE *samples = fopen(samples_path, "rb");
    results = fopen(results_path, "wb");
    if (!samples || !results) fail("cannot open the samples or the results");
    while (read_sample(samples)) {
        run_model();
        for (int p = harness_inputs; p < harness_port_count; p++) {
            if (fwrite(tensors[p], harness_ports[p].bytes, 1, results) != 1) fail("cannot write the results");
        }
    }
    if (fclose(samples) || fclose(results)) fail("cannot write the results");
}

static void load_golden(void) {
    for (int p = 0; p < harness_inputs; p++) memcpy(tensors[p], harness_ports[p].golden, harness_ports[p].bytes);
}

/* Paints the stack below the caller, or says how much of that paint has gone since. */
static ALOHAC_NOINLINE size_t probe_stack(int paint) {
    unsigned char area[PAINTED_BYTES];
    volatile unsigned char *volatile bytes = area;
    size_t untouched = 0;
    for (size_t i = 0; paint && i < PAINTED_BYTES; i++) bytes[i] = PAINT;
    while (untouched < PAINTED_BYTES && bytes[untouched] == PAINT) untouched++;
    return PAINTED_BYTES - untouched;
}

static void bench(double seconds) {
    size_t (*volatile probe)(int) = probe_stack; /* one function, so one frame layout */
    load_golden();
    run_model();
    harness_print_counters();
    load_golden();
    probe(1);
    run_model();
    printf("stack_bytes %lu\n", (unsigned long)probe(0));

    double best = 1e30, *best_steps = calloc((size_t)harness_steps + 1, sizeof(double));
    step_seconds = calloc((size_t)harness_steps + 1, sizeof(double));
    if (!best_steps || !step_seconds) fail("out of memory");
    const double deadline = now() + seconds;
    for (long round = 0; round < MIN_ROUNDS || now() < deadline; round++) {
        load_golden();
        const double start = last_event = now();
        run_model();
        const double elapsed = now() - start;
        best = elapsed < best ? elapsed : best;
        for (int step = 0; step < harness_steps; step++) {
            if (!round || step_seconds[step] < best_steps[step]) best_steps[step] = step_seconds[step];
            step_seconds[step] = 0;
        }
    }
    printf("latency_us %.3f\n", best * 1e6);
    for (int step = 0; step < harness_steps; step++) printf("step%d %.3f\n", step, best_steps[step] * 1e6);
    free(best_steps);
    free(step_seconds);
}

int main(int count, char **arguments) {
    for (int p = 0; p < harness_port_count; p++) tensors[p] = harness_arena + harness_ports[p].arena_offset;
    if (harness_init()) fail("the model cannot start: this processor lacks its instructions, or memory is short");
    if (count == 4 && !strcmp(arguments[1], "run")) run(arguments[2], arguments[3]);
    else if (count == 3 && !strcmp(arguments[1], "bench")) bench(atof(arguments[2]));
    else fail("usage: runner run IN OUT | runner bench SECONDS");
    harness_deinit();
    return 0;
}
