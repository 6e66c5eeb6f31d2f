# NEURAghe on a Zedboard: two Cortex-A9 cores and a 2x2 convolution engine.
# The engine's clock and the sizes of its memories are assumed.
# Assumed: the instructions per cycle, the time to start a job, and each core's power.
format: 1
name: NEURAghe Zedboard
version: "1.9"
global_memory_size: 384 MiB
to_mem_bandwidth: 4 GB/s
to_mem_energy_per_byte: 100 pJ
cores:
  - name: arm
    id: 0
    count: 2
    kind: cpu
    local_memory_size: 32 KiB
    cache_size: 512 KiB
    max_frequency: 667 MHz
    instructions_per_cycle: 0.8
    max_power: 1 W
    idle_power: 0.4 W
  - name: engine
    id: 2
    kind: accelerator
    local_memory_size: 512 KiB
    max_frequency: 80 MHz
    max_power: 1.5 W
    idle_power: 0.5 W
    dispatch_time: 10 us
    gating_available: true # its clock
    operators:
      - name: conv
        modes: [{activation_width: 16, data_width: 16}]
      - name: conv+pool+relu
        modes: [{activation_width: 16, data_width: 16}]
    parameters:
      rows: 2 # output channels of one pass
      columns: 2 # each takes three 3x3 kernels or one 5x5
memories:
  - {name: ddr, size: 128 MiB} # shared by the ARM cores and the engine
  - {name: engine_input, size: 192 KiB}
  - {name: engine_output, size: 256 KiB}
  - {name: engine_weights, size: 64 KiB}
connections:
  - {name: arm0 to arm1, id: 0, bandwidth: 4 GB/s, sourceID: 0, destID: 1}
  - {name: arm1 to arm0, id: 1, bandwidth: 4 GB/s, sourceID: 1, destID: 0}
  - {name: weights to engine, id: 2, bandwidth: 0.8 GB/s, sourceID: 0, destID: 2}
  - {name: activations to engine, id: 3, bandwidth: 0.8 GB/s, sourceID: 0, destID: 2}
  - {name: results from engine, id: 4, bandwidth: 0.8 GB/s, sourceID: 2, destID: 0}
