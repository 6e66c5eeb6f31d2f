/* Runs a model's OpenCL kernels on memory that the CPU shares. Functions give 0 on success.
 * With GPU_OPENCL, gpu_opencl.c defines them; without, gpu_emulator.c runs the same kernels as C. */
#ifndef GPU_H
#define GPU_H

#include <stddef.h>

enum { GPU_MAX_ARGUMENTS = 64 };

typedef struct gpu_session gpu_session;

typedef struct {
    const char *name;
    unsigned arguments;
    void (*emulated)(void *const arguments[]); /* one work item */
} gpu_kernel;

typedef struct {
    const char *sources[2];
    const gpu_kernel *kernels;
    unsigned count;
} gpu_program;

int gpu_open(const gpu_program *program, size_t bytes, gpu_session **session, unsigned char **memory);
int gpu_close(gpu_session *session);

/* Launches run in order. Each argument points into the shared memory. */
int gpu_launch(gpu_session *session, unsigned kernel, const size_t work_items[3], void *const arguments[]);
int gpu_finish(gpu_session *session);

#endif
