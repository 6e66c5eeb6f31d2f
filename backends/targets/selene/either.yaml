# SELENE with HLSinf's configuration 1.0 for a float model, or 1.1 for a quantized one. A model uses only one of them.
# The sizes of the memories, the powers and the time to start a job are assumed.
format: 1
name: SELENE
global_memory_size: 1 GiB
to_mem_bandwidth: 1.6 GB/s # 128 bits at 100 MHz
to_mem_energy_per_byte: 100 pJ
cores:
  - {name: noelv, id: 0, kind: cpu, max_frequency: 100 MHz, max_power: 1 W, idle_power: 0.6 W}
  - name: hlsinf_float
    id: 1
    kind: accelerator
    max_frequency: 100 MHz
    max_power: 2 W
    idle_power: 0.8 W
    dispatch_time: 10 us
    operators:
      - name: conv
        modes: [{activation_width: 32, data_width: 32}]
    parameters:
      cpi: 4 # input channels of a block
      cpo: 4 # output channels of a block
      wmax: 1024 # columns of a row
      hmax: 128 # rows of a band
  - name: hlsinf_integer
    id: 2
    kind: accelerator
    max_frequency: 100 MHz
    max_power: 2 W
    idle_power: 0.8 W
    dispatch_time: 10 us
    operators:
      - name: conv
        modes: [{activation_width: 8, data_width: 8}]
    parameters:
      cpi: 8
      cpo: 8
      wmax: 1024
      hmax: 256
memories:
  - {name: shared, size: 512 MiB} # that SAF can allocate
