# The operations of Composable Kernel's reduce library but the sum, on the 64 x 4 x 280 x 80 tensor of its
# test/reduce. The first axis is reduced, and then the first three. A size is m, n, k.
# A tuple is the dtypes of a, acc and out, then the layouts of a and out.
muster: 1
plugins: [tiles]
op: reduce
sizes: [[1120, 80, 64], [1, 80, 71680]]
tests:
- {name: avg, reduction: mean, types: [[f16, f32, f16, row, row]]}
- {name: norm2, reduction: norm2, types: [[f32, f32, f32, row, row]]}
- {name: max, reduction: max, types: [[f16, f32, f16, row, row]]}
- {name: min, reduction: min, types: [[bf16, f32, bf16, row, row]]}
- {name: amax, reduction: amax, types: [[f32, f32, f32, row, row]]}
- {name: argmax, reduction: argmax, types: [[f32, f32, i32, row, row]]}
- {name: argmin, reduction: argmin, types: [[f16, f32, i32, row, row]]}
- name: max_with_index
  reduction: max
  outputs: {index: {type: "i32:row", reduction: argmax}}
  types: [[f32, f32, f32, row, row]]
