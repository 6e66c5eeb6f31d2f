# The Snapdragon 845. No figure for the DSP's clock is published: that, and the sizes of the memories, are assumed.
format: 1
name: Snapdragon 845
global_memory_size: 2 GiB
cores:
  - {name: cpu, id: 0, kind: cpu, local_memory_size: 64 KiB, cache_size: 256 KiB, max_frequency: 2.8 GHz} # Kryo 385
  - name: dsp # Hexagon 685
    id: 1
    kind: accelerator
    max_frequency: 1200 MHz # lower it to choose a slower point
    gating_available: true # its vector units
    operating_points: [{frequency: 1200 MHz}, {frequency: 800 MHz}, {frequency: 400 MHz}]
    operators:
      - name: conv
        modes: [{activation_width: 8, data_width: 8}, {activation_width: 16, data_width: 16}]
  - name: gpu # Adreno 630
    id: 2
    kind: accelerator
    max_frequency: 710 MHz
    operators:
      - name: conv
        modes: [{activation_width: 32, data_width: 32, performance: 727 GOPS}]
memories:
  - {name: dsp, size: 1 GiB} # that the CPU can share with each
  - {name: gpu, size: 1 GiB}
