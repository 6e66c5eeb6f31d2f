/* Runs the model on its golden input, with tensors outside and then inside the arena, and compares. */
#include <string.h>

#include "harness.h"

static double float_at(const harness_port *port, const void *data, size_t index) {
    if (port->decoded) return (double)port->decoded(data, index);
    if (port->element_bytes == sizeof(float)) return (double)((const float *)data)[index];
    return ((const double *)data)[index];
}

static int matches(const harness_port *port, const void *result, size_t index) {
    const size_t offset = index * port->element_bytes;
    if (!memcmp((const char *)result + offset, (const char *)port->golden + offset, port->element_bytes)) return 1;
    if (port->kind != 'f' && !port->decoded) return 0;
    const double got = float_at(port, result, index), expected = float_at(port, port->golden, index);
    if (expected != expected) return got != got;
    return got - expected <= port->tolerance && expected - got <= port->tolerance;
}

static int check(const char *where, void *const tensors[]) {
    for (int p = 0; p < harness_port_count; p++) {
        if (p >= harness_inputs) memset(tensors[p], 0xff, harness_ports[p].bytes);
    }
    for (int p = 0; p < harness_inputs; p++) memcpy(tensors[p], harness_ports[p].golden, harness_ports[p].bytes);
    const int status = harness_run(tensors);
    if (status) return harness_print_number("FAILED: the model returned ", (uint64_t)status, "\n"), 0;
    for (int p = harness_inputs; p < harness_port_count; p++) {
        const harness_port *port = &harness_ports[p];
        for (size_t index = 0; index < port->bytes / port->element_bytes; index++) {
            if (matches(port, tensors[p], index)) continue;
            harness_print("FAILED with tensors "), harness_print(where), harness_print(" the arena: ");
            harness_print(port->name);
            return harness_print_number("[", index, "] differs; `alohac verify` finds the step\n"), 0;
        }
    }
    return 1;
}

int main(void) {
    static void *inside[HARNESS_MAX_PORTS];
    for (int p = 0; p < harness_port_count; p++) inside[p] = harness_arena + harness_ports[p].arena_offset;
    memset(harness_arena, 0xff, harness_arena_bytes); /* NaN, so that reading an unwritten float shows */
    const int status = harness_init();
    if (status) return harness_print_number("FAILED: initialisation returned ", (uint64_t)status, "\n"), 1;
    const int passed = check("outside", harness_buffers) && check("inside", inside);
    harness_deinit();
    if (passed) harness_print("self-test passed\n");
    return !passed;
}
