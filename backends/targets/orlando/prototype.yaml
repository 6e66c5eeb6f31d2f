# ST's Orlando prototype. D4.1 gives its units, memories and top speed. The external memory, the line buffer, the
# length of a chain and the lower operating point are assumed. alohac may use and switch off each bank whole.
format: 1
name: Orlando
peak_performance: 751 GOPS
global_memory_size: 512 MiB # external
kernel_memory_size: 512 MiB # external
cores:
  - {name: arm, id: 0, kind: cpu, local_memory_size: 128 KiB}
  - name: ca
    id: 1
    count: 8
    kind: accelerator
    max_frequency: 1175 MHz # lower it to choose the slower point
    gating_available: true
    operating_points: &points
      - {frequency: 1175 MHz, voltage: 1.1 V}
      - {frequency: 200 MHz, voltage: 575 mV}
    operators:
      - name: conv
        modes:
          - {activation_width: 16, data_width: 16, performance: 84.5 GOPS}
          - {activation_width: 8, data_width: 8, performance: 84.5 GOPS}
    parameters:
      taps: 11 # of a kernel's side
      line: 512 # pixels of an input row
      chain: 4 # accelerators that pass their sums on
  - name: dsp # an accelerator without parameters is a DSP
    id: 9
    count: 16
    kind: accelerator
    local_memory_size: 64 KiB
    max_frequency: 1175 MHz
    gating_available: true
    operating_points: *points
memories:
  - {name: local, count: 16, size: 64 KiB, section: .dsp, local_to: dsp}
  - {name: sram, count: 4, size: 1 MiB, section: .sram, gating_available: true}
