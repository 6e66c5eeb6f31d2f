/* A QEMU plugin that prints a program's instructions, memory accesses and executed blocks when it ends.
 * A block ends at a branch, taken or not, and a double-word access counts as two. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

typedef void *opaque;
enum { ADD = 0, LOADS_AND_STORES = 3 };
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void (*)(uint64_t, opaque));
void qemu_plugin_register_atexit_cb(uint64_t, void (*)(uint64_t, void *), void *);
void qemu_plugin_register_vcpu_tb_exec_inline(opaque, int, void *, uint64_t);
void qemu_plugin_register_vcpu_mem_inline(opaque, int, int, void *, uint64_t);
size_t qemu_plugin_tb_n_insns(opaque);
opaque qemu_plugin_tb_get_insn(opaque, size_t);

int qemu_plugin_version = 1;
static uint64_t instructions, accesses, blocks;

static void translated(uint64_t id, opaque block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &instructions, qemu_plugin_tb_n_insns(block));
    qemu_plugin_register_vcpu_tb_exec_inline(block, ADD, &blocks, 1);
    for (size_t i = 0; i < qemu_plugin_tb_n_insns(block); i++) {
        qemu_plugin_register_vcpu_mem_inline(qemu_plugin_tb_get_insn(block, i), LOADS_AND_STORES, ADD, &accesses, 1);
    }
}

static void ended(uint64_t id, void *data) { printf("%lu %lu %lu\n", instructions, accesses, blocks); }

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_atexit_cb(id, ended, NULL);
    return 0;
}
