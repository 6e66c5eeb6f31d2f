# An ARC HS47D, which has caches instead of XY memory. The size of its memory is assumed.
# So are the clock and the power.
format: 1
name: ARC HS47D
global_memory_size: 1 GiB
kernel_memory_size: 1 GiB
cores:
  - {name: arc, id: 0, kind: cpu, max_frequency: 1 GHz, max_power: 80 mW, idle_power: 8 mW}
  - name: mli # the core's DSP unit, which MLI's kernels use
    id: 1
    kind: accelerator
    max_frequency: 1 GHz
    max_power: 80 mW
    idle_power: 0 W # counted with the core
    operators:
      - name: conv
        modes:
          - {activation_width: 16, data_width: 16}
          - {activation_width: 16, data_width: 8}
          - {activation_width: 8, data_width: 8}
