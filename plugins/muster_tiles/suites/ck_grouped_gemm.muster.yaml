# The sizes of Composable Kernel's test/grouped_gemm, on its bf16 tuple with a row-major a and a column-major b.
# A tuple is the dtypes of a, b, acc and out, then the layouts of a, b and out.
muster: 1
plugins: [tiles]
tests:
- name: TestGroupedGemm
  groups: {layout: contiguous}
  types:
  - [bf16, bf16, f32, bf16, row, col, row]
  sizes:
  - {n: 768, k: 544, group_sizes: [2, 1]}
  - {n: 768, k: 544, group_sizes: [2, 1, 3, 4, 5]}
  - {n: 768, k: 544, group_sizes: [167, 183, 177, 153, 139, 204]}
  - {n: 768, k: 320, group_sizes: [64, 128, 256]}
  - {n: 136, k: 280, group_sizes: [127, 150, 188, 210]}
  - {n: 768, k: 4096, group_sizes: [188, 210]}
