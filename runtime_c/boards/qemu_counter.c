/* A plugin for QEMU's user mode that counts instructions. It is built for the host. */
#define _POSIX_C_SOURCE 200809L

#include "qemu_counter.h"

#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

/* Distributions ship no header for QEMU's plugin interface. */
struct qemu_plugin_tb;
typedef void on_syscall(uint64_t id, unsigned cpu, int64_t number, uint64_t first, uint64_t, uint64_t, uint64_t,
                        uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, on_syscall *callback);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*callback)(uint64_t, struct qemu_plugin_tb *));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *, void (*)(unsigned, void *), int flags, void *data);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *block);

#ifndef PLUGIN_VERSION
#define PLUGIN_VERSION 1
#endif
int qemu_plugin_version = PLUGIN_VERSION;

static uint64_t count;
static int file;

static void executed(unsigned cpu, void *instructions) { (void)cpu, count += (uintptr_t)instructions; }

static void translated(uint64_t id, struct qemu_plugin_tb *block) {
    (void)id, qemu_plugin_register_vcpu_tb_exec_cb(block, executed, 0, (void *)qemu_plugin_tb_n_insns(block));
}

static void called(uint64_t id, unsigned cpu, int64_t number, uint64_t first, uint64_t b, uint64_t c, uint64_t d,
                   uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
    (void)id, (void)cpu, (void)number, (void)b, (void)c, (void)d, (void)e, (void)f, (void)g, (void)h;
    if (first == COUNTER_SIGNAL && pwrite(file, &count, sizeof count, 0) < 0) abort();
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    (void)info, (void)argc, (void)argv;
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_vcpu_syscall_cb(id, called);
    return (file = open(COUNTER_FILE, O_WRONLY | O_CREAT, 0600)) < 0;
}
