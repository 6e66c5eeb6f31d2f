"""Code generation: the C emitter, the kernel generator and the targets."""
