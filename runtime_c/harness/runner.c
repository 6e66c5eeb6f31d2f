/* Drives the model for `alohac run`, `verify` and `bench`. It takes files, because a board has no command line.
 * With a file `samples`, it writes their outputs to `results`; a traced build writes each step's results first.
 * Otherwise it times the golden input until the clock has advanced by the number in the file `duration`, and
 * prints "name value" lines; a traced build times each step. */
#include "../runtime/alohac.h"
#include "harness.h"

enum { PAINTED_BYTES = 64 * 1024, PAINT = 0xa5 };

static void *tensors[HARNESS_MAX_PORTS];
static int results = -1;
static bool timing_steps, failed;
static uint64_t last_event;

static bool expect(bool holds, const char *problem) {
    if (!holds && !failed) harness_print(problem);
    failed |= !holds;
    return !failed;
}

static void write_result(const void *result, size_t bytes) {
    expect(harness_write(results, result, bytes), "cannot write the results\n");
}

void harness_trace(int step, const void *result, size_t bytes) {
    if (results >= 0) write_result(result, bytes);
    if (timing_steps) {
        harness_step_times[step][0] += harness_clock() - last_event;
        last_event = harness_clock();
    }
}

static bool run_model(void) { return expect(!harness_run(tensors), "the model returned an error: a loop needs more rounds, or a job failed\n"); }

static void run(int samples) {
    char keeps_states; /* leads each sample, which then lacks them */
    results = harness_open("results", true);
    while (expect(results >= 0, "cannot open the results\n") && harness_read(samples, &keeps_states, 1)) {
        for (int p = 0; p < harness_inputs; p++) {
            if (keeps_states && harness_ports[p].is_state) continue;
            expect(harness_read(samples, tensors[p], harness_ports[p].bytes), "a sample is cut short\n");
        }
        run_model();
        for (int p = harness_inputs; p < harness_port_count; p++) write_result(tensors[p], harness_ports[p].bytes);
    }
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

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

static void bench(uint64_t duration) {
    size_t (*volatile probe)(int) = probe_stack; /* one function, so one frame layout */
    load_golden();
    run_model();
    harness_print_counters();
    load_golden();
    probe(1);
    run_model();
    harness_print_number("stack_bytes ", probe(0), "\n");

    uint64_t best = UINT64_MAX, reading = UINT64_MAX; /* what reading the clock adds */
    for (int i = 0; i < 10; i++) last_event = harness_clock(), reading = least(reading, harness_clock() - last_event);
    for (int step = 0; step < harness_steps; step++) harness_step_times[step][1] = UINT64_MAX;
    timing_steps = true;
    const uint64_t deadline = harness_clock() + duration;
    do {
        load_golden();
        const uint64_t start = last_event = harness_clock();
        run_model();
        best = least(best, harness_clock() - start);
        for (int step = 0; step < harness_steps; step++) {
            uint64_t *times = harness_step_times[step];
            times[1] = least(times[1], times[0]), times[0] = 0;
        }
    } while (!failed && harness_clock() < deadline);
    harness_print_number("total ", best - least(best, reading), "\n");
    for (int step = 0; step < harness_steps; step++) {
        const uint64_t time = harness_step_times[step][1];
        harness_print_number("step", (uint64_t)step, " ");
        harness_print_number("", time - least(time, reading), "\n");
    }
}

int main(void) {
    uint64_t duration = 0;
    for (int p = 0; p < harness_port_count; p++) tensors[p] = harness_arena + harness_ports[p].arena_offset;
    if (!expect(!harness_init(), "the model cannot start: model.h says why its init can fail\n")) return 1;
    const int samples = harness_open("samples", false);
    if (samples >= 0) run(samples);
    else if (expect(harness_read(harness_open("duration", false), &duration, sizeof duration), "no job\n")) bench(duration);
    harness_deinit();
    return failed;
}
