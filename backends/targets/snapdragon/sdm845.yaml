# The Snapdragon 845. No figure for the DSP's clock is published: that is assumed, as are the sizes of the
# memories, the instructions per cycle, the voltages, and all powers and times.
format: 1
name: Snapdragon 845
global_memory_size: 2 GiB
to_mem_bandwidth: 29.8 GB/s
to_mem_energy_per_byte: 20 pJ
cores:
  - name: cpu # Kryo 385
    id: 0
    kind: cpu
    local_memory_size: 64 KiB
    cache_size: 256 KiB
    max_frequency: 2.8 GHz
    instructions_per_cycle: 1.5
    max_power: 1.5 W
    idle_power: 100 mW
  - name: dsp # Hexagon 685
    id: 1
    kind: accelerator
    max_frequency: 1200 MHz # lower it to choose a slower point
    gating_available: true # its vector units
    operating_points:
      - {frequency: 1200 MHz, voltage: 0.9 V}
      - {frequency: 800 MHz, voltage: 0.75 V}
      - {frequency: 400 MHz, voltage: 0.6 V}
    max_power: 500 mW
    idle_power: 50 mW
    dispatch_time: 1 us
    wait_time: 30 us
    operators:
      - name: conv
        modes: [{activation_width: 8, data_width: 8}, {activation_width: 16, data_width: 16}]
  - name: gpu # Adreno 630
    id: 2
    kind: accelerator
    max_frequency: 710 MHz
    instructions_per_cycle: 64 # of four lanes each: half of its peak
    max_power: 3 W
    idle_power: 50 mW
    dispatch_time: 5 us
    wait_time: 100 us
    operators:
      - name: conv
        modes: [{activation_width: 32, data_width: 32, performance: 727 GOPS}]
memories:
  - {name: dsp, size: 1 GiB} # that the CPU can share with each
  - {name: gpu, size: 1 GiB}
