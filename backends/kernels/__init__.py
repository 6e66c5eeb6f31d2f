"""The kernels of CPUs: one generator for every instruction set, and the reference runtime's callers."""
