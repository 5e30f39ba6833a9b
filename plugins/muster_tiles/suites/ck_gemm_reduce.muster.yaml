# The size and the statistics of Composable Kernel's test/gemm_reduce, in bf16 where that has f16.
# A tuple is the dtypes of a, b, acc and out, then the layouts of a, b and out.
muster: 1
plugins: [tiles]
tests:
- name: gemm_reduce
  outputs:
    mean: {type: "f32:per_row", reduction: mean}
    mean_square: {type: "f32:per_row", reduction: mean, value: result * result}
  types:
  - [bf16, bf16, f32, bf16, row, col, row]
  sizes: [[512, 256, 128]]
