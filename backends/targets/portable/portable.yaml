# Any processor with a C99 compiler. Add global_memory_size and kernel_memory_size to have
# a model refused when its arena or its weights do not fit.
format: 1
name: generic CPU
cores:
  - name: cpu
    id: 0
    kind: cpu
    cache_size: 256 KiB
    # For estimates. These are assumed: put in those of your chip.
    max_frequency: 1 GHz
    instructions_per_cycle: 1
    max_power: 500 mW
