# SELENE with HLSinf's configuration 1.2, in bytes.
# The sizes of the memories, the powers and the time to start a job are assumed.
format: 1
name: SELENE with HLSinf 1.2
global_memory_size: 1 GiB
to_mem_bandwidth: 1.6 GB/s # 128 bits at 100 MHz
to_mem_energy_per_byte: 100 pJ
cores:
  - {name: noelv, id: 0, kind: cpu, max_frequency: 100 MHz, max_power: 1 W, idle_power: 0.6 W}
  - name: hlsinf
    id: 1
    kind: accelerator
    max_frequency: 100 MHz
    max_power: 2 W
    idle_power: 0.8 W
    dispatch_time: 10 us
    operators:
      - name: conv
        modes: [{activation_width: 8, data_width: 8}]
    parameters:
      cpi: 16 # input channels of a block
      cpo: 8 # output channels of a block
      wmax: 256 # columns of a row
      hmax: 128 # rows of a band
memories:
  - {name: shared, size: 512 MiB} # that SAF can allocate
