/* gpu.h on OpenCL 2.0, with the fine-grained shared memory that the Adreno 630's coherent caches allow. */
#include "gpu.h"

#ifdef GPU_OPENCL

#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_PLATFORMS = 8, LOG_BYTES = 4096 };

struct gpu_session {
    const gpu_program *source;
    cl_context context;
    cl_command_queue queue;
    cl_program program;
    void *memory;
    cl_kernel kernels[];
};

static int failed(const char *what) { return fprintf(stderr, "OpenCL: %s\n", what), 1; }

/* A GPU if there is one, else any device. */
static cl_device_id find_device(void) {
    static const cl_device_type kinds[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ALL};
    cl_platform_id platforms[MAX_PLATFORMS];
    cl_uint count = 0;
    clGetPlatformIDs(MAX_PLATFORMS, platforms, &count);
    for (int kind = 0; kind < 2; kind++) {
        for (cl_uint i = 0; i < count && i < MAX_PLATFORMS; i++) {
            cl_device_id device;
            cl_device_svm_capabilities sharing = 0;
            if (clGetDeviceIDs(platforms[i], kinds[kind], 1, &device, NULL)) continue;
            clGetDeviceInfo(device, CL_DEVICE_SVM_CAPABILITIES, sizeof sharing, &sharing, NULL);
            if (sharing & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) return device;
        }
    }
    return NULL;
}

static int prepare(gpu_session *s, size_t bytes) {
    const cl_device_id device = find_device();
    const char *sources[] = {s->source->sources[0], s->source->sources[1]};
    if (!device) return failed("no device has fine-grained shared memory");
    if (!(s->context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL))) return failed("there is no context");
    if (!(s->queue = clCreateCommandQueueWithProperties(s->context, device, NULL, NULL)))
        return failed("there is no queue");
    s->memory = clSVMAlloc(s->context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, bytes, 0);
    if (!s->memory) return failed("the shared memory is full");
    s->program = clCreateProgramWithSource(s->context, 2, sources, NULL, NULL);
    if (clBuildProgram(s->program, 1, &device, "", NULL, NULL)) {
        char log[LOG_BYTES] = "the kernels do not compile";
        clGetProgramBuildInfo(s->program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL);
        return failed(log);
    }
    for (unsigned i = 0; i < s->source->count; i++) {
        if (!(s->kernels[i] = clCreateKernel(s->program, s->source->kernels[i].name, NULL)))
            return failed("a kernel is missing");
    }
    return 0;
}

int gpu_open(const gpu_program *program, size_t bytes, gpu_session **session, unsigned char **memory) {
    gpu_session *opened = calloc(1, sizeof *opened + program->count * sizeof(cl_kernel));
    if (!opened) return 1;
    opened->source = program;
    if (prepare(opened, bytes)) return gpu_close(opened), 1;
    *session = opened, *memory = opened->memory;
    return 0;
}

int gpu_close(gpu_session *s) {
    const int status = s->queue && gpu_finish(s);
    for (unsigned i = 0; i < s->source->count && s->kernels[i]; i++) clReleaseKernel(s->kernels[i]);
    if (s->program) clReleaseProgram(s->program);
    if (s->memory) clSVMFree(s->context, s->memory);
    if (s->queue) clReleaseCommandQueue(s->queue);
    if (s->context) clReleaseContext(s->context);
    free(s);
    return status;
}

int gpu_launch(gpu_session *s, unsigned kernel, const size_t work_items[3], void *const arguments[]) {
    for (unsigned i = 0; i < s->source->kernels[kernel].arguments; i++) {
        if (clSetKernelArgSVMPointer(s->kernels[kernel], i, arguments[i])) return failed("an argument is refused");
    }
    return clEnqueueNDRangeKernel(s->queue, s->kernels[kernel], 3, NULL, work_items, NULL, 0, NULL, NULL) &&
           failed("a launch is refused");
}

int gpu_finish(gpu_session *s) { return clFinish(s->queue) && failed("a kernel has failed"); }

#endif
