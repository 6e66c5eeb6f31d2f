/* Serves a module's methods under qemu-hexagon, where there is no C library. DSP_SKELETON names the module. */
#include "dsp_rpc.h"
#include "hvx.h"

enum { READ = 63, WRITE = 64, EXIT = 93, MMAP = 222, READ_AND_WRITE = 3, SHARED = 1, MEMORY_FILE = 3 };

dsp_skeleton DSP_SKELETON;

static long system_call(long number, long a, long b, long c, long d, long e) {
    register long r6 __asm__("r6") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = b, r2 __asm__("r2") = c;
    register long r3 __asm__("r3") = d, r4 __asm__("r4") = e, r5 __asm__("r5") = 0;
    __asm__ volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
    return r0;
}

/* QEMU counts packets in the control register c20, which the assembler has no name for. */
static uint32_t packets(void) {
    register uint32_t r9 __asm__("r9");
    __asm__ volatile(".word 0x6a14c009" : "=r"(r9) : : "memory");
    return r9;
}

void *memcpy(void *to, const void *from, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 128)
        hvx_store((char *)to + at, hvx_load((const char *)from + at), bytes - at < 128 ? bytes - at : 128);
    return to;
}

void *memset(void *to, int value, size_t bytes) {
    for (size_t at = 0; at < bytes; at += 128)
        hvx_store((char *)to + at, Q6_Vb_vsplat_R(value), bytes - at < 128 ? bytes - at : 128);
    return to;
}

void *__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void *to, const void *from, size_t bytes) {
    return memcpy(to, from, bytes);
}

void _start(void) {
    unsigned char *memory = NULL;
    uint32_t request;
    while (system_call(READ, 0, (long)&request, sizeof request, 0, 0) == sizeof request) {
        const uint32_t before = packets();
        uint32_t reply[2];
        if (memory) {
            reply[0] = (uint32_t)DSP_SKELETON(request, memory);
        } else {
            memory = (unsigned char *)system_call(MMAP, 0, (long)request, READ_AND_WRITE, SHARED, MEMORY_FILE);
            reply[0] = (uintptr_t)memory > -(uintptr_t)4096;
        }
        reply[1] = packets() - before;
        system_call(WRITE, 1, (long)reply, sizeof reply, 0, 0);
    }
    system_call(EXIT, 0, 0, 0, 0, 0);
}
