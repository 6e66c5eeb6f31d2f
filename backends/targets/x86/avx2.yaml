# One x86-64 core with AVX2 and FMA. The cache size decides the loop order of large layers.
format: 1
name: x86-64 with AVX2 and FMA
cores:
  - name: cpu
    id: 0
    kind: cpu
    local_memory_size: 32 KiB
    cache_size: 512 KiB
    # For estimates. These are assumed: put in those of your chip.
    max_frequency: 3 GHz
    instructions_per_cycle: 3
    max_power: 10 W
