# An ARC EM9D with the XY memories of MLI's own em9d configuration. The external memories are assumed.
# So are the clock and the power.
format: 1
name: ARC EM9D
global_memory_size: 16 MiB # external RAM
kernel_memory_size: 16 MiB # flash
cores:
  - {name: arc, id: 0, kind: cpu, max_frequency: 100 MHz, max_power: 2 mW, idle_power: 0.2 mW}
  - name: mli # the core's DSP unit, which MLI's kernels use
    id: 1
    kind: accelerator
    max_frequency: 100 MHz
    max_power: 2 mW
    idle_power: 0 W # counted with the core
    operators:
      - name: conv
        modes:
          - {activation_width: 16, data_width: 16}
          - {activation_width: 16, data_width: 8}
          - {activation_width: 8, data_width: 8}
memories:
  - {name: xccm, size: 64 KiB, section: .Xdata} # tensors
  - {name: yccm, size: 64 KiB} # tiles of the tensors that lie elsewhere
  - {name: dccm, size: 448 KiB} # weights; the rest of its 512 KiB is the application's
