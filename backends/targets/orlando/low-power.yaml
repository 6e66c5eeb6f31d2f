# ST's Orlando prototype at its lowest voltage. The preset `prototype` says which figures are assumed.
format: 1
name: Orlando at 200 MHz
global_memory_size: 512 MiB # external
kernel_memory_size: 512 MiB # external
to_mem_bandwidth: 3.2 GB/s
to_mem_energy_per_byte: 40 pJ
cores:
  - name: arm
    id: 0
    kind: cpu
    local_memory_size: 128 KiB
    max_frequency: 400 MHz
    instructions_per_cycle: 0.7
    max_power: 12 mW
    idle_power: 2 mW
  - name: ca
    id: 1
    count: 8
    kind: accelerator
    max_frequency: 200 MHz
    max_power: 70 mW
    idle_power: 10 mW
    dispatch_time: 0.1 us
    wait_time: 0.5 us
    gating_available: true
    operating_points: &points
      - {frequency: 1175 MHz, voltage: 1.1 V}
      - {frequency: 800 MHz, voltage: 0.9 V}
      - {frequency: 400 MHz, voltage: 0.7 V}
      - {frequency: 200 MHz, voltage: 575 mV}
    operators:
      - name: conv
        modes:
          - {activation_width: 16, data_width: 16}
          - {activation_width: 8, data_width: 8}
    parameters:
      taps: 11 # of a kernel's side
      line: 512 # pixels of an input row
      chain: 4 # accelerators that pass their sums on
  - name: dsp # an accelerator without parameters is a DSP
    id: 9
    count: 16
    kind: accelerator
    local_memory_size: 64 KiB
    max_frequency: 200 MHz
    max_power: 12 mW
    idle_power: 2 mW
    dispatch_time: 0.2 us
    wait_time: 0.5 us
    gating_available: true
    operating_points: *points
memories:
  - {name: local, count: 16, size: 64 KiB, section: .dsp, local_to: dsp, bandwidth: 18.8 GB/s, energy_per_byte: 0.5 pJ}
  - name: sram
    count: 4
    size: 1 MiB
    section: .sram
    bandwidth: 18.8 GB/s
    energy_per_byte: 2 pJ
    idle_power: 2 mW
    gating_available: true
