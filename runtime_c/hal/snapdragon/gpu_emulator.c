/* The GPU without OpenCL. Launches run only when they are waited for, one work item at a time and the last first. */
#include "emulation.h"
#include "gpu.h"
#include "gpu_config.h"

emulation_counters gpu_counters;

#ifndef GPU_OPENCL

typedef struct launch {
    struct launch *next;
    const gpu_kernel *kernel;
    size_t work_items[3];
    void *arguments[GPU_MAX_ARGUMENTS];
} launch;

struct gpu_session {
    const gpu_program *program;
    emulation_range memory;
    launch *first, **end;
};

size_t gpu_work_item[3];
static emulation_heap shared = {GPU_SHARED_BYTES, NULL};

static int refuse(const char *reason) { return emulation_refuses("Adreno", reason); }

int gpu_open(const gpu_program *program, size_t bytes, gpu_session **session, unsigned char **memory) {
    gpu_session *opened = malloc(sizeof *opened);
    if (!opened || !(*memory = emulation_allocate(&shared, bytes)))
        return free(opened), refuse("the shared memory is full");
    *opened = (gpu_session){program, {*memory, bytes}, NULL, &opened->first};
    *session = opened;
    return 0;
}

int gpu_close(gpu_session *session) {
    const int status = refuse(session->first ? "a launch was never waited for" : NULL);
    gpu_finish(session);
    emulation_free(&shared, session->memory.start);
    free(session);
    return status;
}

int gpu_launch(gpu_session *session, unsigned kernel, const size_t work_items[3], void *const arguments[]) {
    if (kernel >= session->program->count) return refuse("there is no such kernel");
    if (!work_items[0] || !work_items[1] || !work_items[2]) return refuse("a launch needs work items");
    const gpu_kernel *chosen = &session->program->kernels[kernel];
    for (unsigned i = 0; i < chosen->arguments; i++) {
        if (!emulation_contains(session->memory, (emulation_range){arguments[i], sizeof(float)}) ||
            (uintptr_t)arguments[i] % sizeof(float)) {
            return refuse("an argument must point into the shared memory, aligned");
        }
    }
    launch *queued = calloc(1, sizeof *queued);
    if (!queued) return 1;
    queued->kernel = chosen;
    memcpy(queued->work_items, work_items, sizeof queued->work_items);
    memcpy(queued->arguments, arguments, chosen->arguments * sizeof *arguments);
    *session->end = queued, session->end = &queued->next;
    return 0;
}

int gpu_finish(gpu_session *session) {
    while (session->first) {
        launch *next = session->first;
        const size_t *sizes = next->work_items;
        for (size_t item = sizes[0] * sizes[1] * sizes[2]; item--;) {
            gpu_work_item[0] = item % sizes[0], gpu_work_item[1] = item / sizes[0] % sizes[1],
            gpu_work_item[2] = item / sizes[0] / sizes[1];
            next->kernel->emulated(next->arguments);
        }
        session->first = next->next;
        gpu_counters.jobs++;
        free(next);
    }
    session->end = &session->first;
    return 0;
}

#endif
