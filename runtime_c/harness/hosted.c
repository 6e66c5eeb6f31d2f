/* The tests' system layer, on POSIX. */
#define _POSIX_C_SOURCE 200809L

#include <fcntl.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "harness.h"

void harness_print(const char *text) { fputs(text, stdout); }

int harness_open(const char *name, bool for_writing) {
    return open(name, for_writing ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, 0600);
}

bool harness_read(int file, void *to, size_t bytes) { return read(file, to, bytes) == (ssize_t)bytes; }
bool harness_write(int file, const void *from, size_t bytes) { return write(file, from, bytes) == (ssize_t)bytes; }

#ifdef ALOHAC_COUNTED
#include "qemu_counter.h"

uint64_t harness_clock(void) {
    static int file;
    uint64_t count = 0;
    close(COUNTER_SIGNAL);
    if (!file) file = open(COUNTER_FILE, O_RDONLY);
    return pread(file, &count, sizeof count, 0) > 0 ? count : 0;
}
#else
uint64_t harness_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000u + (uint64_t)time.tv_nsec;
}
#endif
