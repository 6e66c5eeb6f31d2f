# A Cortex-M microcontroller. Add global_memory_size for its RAM and kernel_memory_size for its flash
# to have a model refused when its arena or its weights do not fit.
format: 1
name: Cortex-M
cores:
  - name: cpu
    id: 0
    kind: cpu
    # For estimates. These are assumed: put in those of your chip.
    max_frequency: 100 MHz
    instructions_per_cycle: 0.7
    max_power: 30 mW
