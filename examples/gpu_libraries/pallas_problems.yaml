muster: 1
packs: [pallas.yaml]
tests:
  # Fewer steps along k than the pipeline has stages, and more tiles than an H100 has multiprocessors.
  - name: matmul
    instances: ["matmul_*"]
    sizes: [256x256x64, 2304x2816x448]
  # The groups' sizes are data, so each line compiles once.
  - name: ragged_dot
    instances: ["ragged_dot_*"]
    sizes:
      - {m: 1000, n: 2304, k: 320, groups: 7}
      - {m: 40, n: 256, k: 64, groups: 3}
    group_sizes: [even, skewed, random, only_first, only_last, first_empty, middle_empty, last_empty]
