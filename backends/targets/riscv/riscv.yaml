# One RISC-V core. The cache size decides the loop order of large layers.
format: 1
name: RISC-V
cores:
  - name: cpu
    id: 0
    kind: cpu
    local_memory_size: 32 KiB
    cache_size: 512 KiB
    # For estimates. These are assumed: put in those of your chip.
    max_frequency: 1 GHz
    instructions_per_cycle: 1
    max_power: 500 mW
