# The reductions other than a sum. A is the dtype of the input and of the reduced values.
muster: 1
name: tiles

defaults:
  name: "reduce_{how}{suffix}_{A}_{target}"
  op: reduce
  target: "{target}"
  a: "{A}:row"
  out: "{A}:row"
  acc: f32
  reduction: "{how}"
  tile: [tile_m, tile_n]
  requires: blocks < 2 ** 31 and blocks * threads < 2 ** 32
  let:
    blocks: cdiv(m, tile_m) * cdiv(n, tile_n) * batch

instances:

- matrix: &usual
    tiles:
    - {target: host, tile_m: 4, tile_n: 16, threads: 1}
    - &gpu {target: sm_80, tile_m: 2, tile_n: 64, threads: 128}
    - {<<: *gpu, target: sm_90}
    - {<<: *gpu, target: sm_100}
    - {<<: *gpu, target: sm_120}
    - {<<: *gpu, target: gfx90a}
    - {<<: *gpu, target: gfx942}
    - {<<: *gpu, target: gfx950}
    - {<<: *gpu, target: gfx1100}
    - {<<: *gpu, target: gfx1201}
    how:
    - {how: mean, A: f16}
    - {how: norm2, A: f32}
    - {how: max, A: f16}
    - {how: min, A: bf16}
    - {how: amax, A: f32}
    suffix: ""
  launch: &launch
    module:
      source: ../kernels/reduction.cpp
      defines: &defines {
        COMBINE: "{how}", A_TYPE: "{A}", HAS_VALUE: true, HAS_INDEX: false,
        TILE_M: "{tile_m}", TILE_N: "{tile_n}", BLOCK_THREADS: "{threads}"}
    symbol: reduce
    grid: blocks
    block: threads
    args: [ptr a, i64 ld_a, i64 stride_a, ptr out, i64 ld_out, i64 stride_out, pad 24, i32 m, i32 n, i32 k]

- matrix: {<<: *usual, how: [{how: argmax, extreme: max, A: f32}, {how: argmin, extreme: min, A: f16}]}
  out: i32:row
  launch:
    <<: *launch
    module:
      source: ../kernels/reduction.cpp
      defines: {<<: *defines, COMBINE: "{extreme}", HAS_VALUE: false, HAS_INDEX: true}
    args: [ptr a, i64 ld_a, i64 stride_a, pad 24, ptr out, i64 ld_out, i64 stride_out, i32 m, i32 n, i32 k]

# The extreme and its index at once, as Composable Kernel returns them.
- matrix: {<<: *usual, how: max, A: f32, suffix: _indexed}
  outputs:
    index: {type: "i32:row", reduction: argmax}
  launch:
    <<: *launch
    module: {source: ../kernels/reduction.cpp, defines: {<<: *defines, HAS_INDEX: true}}
    args: [ptr a, i64 ld_a, i64 stride_a, ptr out, i64 ld_out, i64 stride_out,
           ptr index, i64 ld_index, i64 stride_index, i32 m, i32 n, i32 k]
