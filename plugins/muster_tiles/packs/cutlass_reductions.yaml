# The six reductions that CUTLASS's library registers for parallel split-K, under its names.
# A block takes four rows of 128-bit vectors: 32 a row on a GPU, as in CUTLASS, and two on the host.
muster: 1
name: tiles

instances:
- name: "reduce_add_linear_combination_{A}_{Acc}_{Out}_{target}"
  matrix:
    types:
    - {A: f16, Acc: f16, Out: f16, width: 8}
    - {A: f32, Acc: f32, Out: f16, width: 4}
    - {A: f32, Acc: f32, Out: bf16, width: 4}
    - {A: f32, Acc: f32, Out: f32, width: 4}
    - {A: f64, Acc: f64, Out: f64, width: 2}
    - {A: cf32, Acc: cf32, Out: cf32, width: 2}
    tiles:
    - {target: host, vectors: 2, threads: 1}
    - &gpu {target: sm_80, vectors: 32, threads: 128}
    - {<<: *gpu, target: sm_90}
    - {<<: *gpu, target: sm_100}
    - {<<: *gpu, target: sm_120}
    - {<<: *gpu, target: gfx90a}
    - {<<: *gpu, target: gfx942}
    - {<<: *gpu, target: gfx950}
    - {<<: *gpu, target: gfx1100}
    - {<<: *gpu, target: gfx1201}
  op: reduce
  target: "{target}"
  a: "{A}:row"
  ds: ["{Out}:row"]
  out: "{Out}:row"
  acc: "{Acc}"
  scalars: "{Acc}"
  epilogue: linear_combination
  tile: [4, vectors * width]
  requires: blocks < 2 ** 31 and blocks * threads < 2 ** 32
  let:
    blocks: cdiv(m, 4) * cdiv(n, vectors * width) * batch
    row: 0  # As `Layout` in types.h numbers it.
  launch:
    module:
      source: ../kernels/reduce.cpp
      defines: {
        A_TYPE: "{A}", ACC_TYPE: "{Acc}", D_TYPE: "{Out}", OUT_TYPE: "{Out}", SCALAR_TYPE: "{Acc}",
        EPILOGUE: linear_combination, TILE_M: 4, TILE_N: "{vectors} * {width}",
        SUM_WAYS: 1, BLOCK_THREADS: "{threads}"}
    symbol: reduce
    grid: blocks
    block: threads
    args: [ptr a, i64 ld_a, i64 stride_a, i32 m, i32 n, i32 k, pad 4, "{Acc} alpha", "{Acc} beta",
           ptr out, i64 ld_out, i64 stride_out, i32 row, ptr d0, i64 ld_d0, i64 stride_d0, i32 row]
