# The second step of split-K through a workspace, and every named epilogue on its own.
# A, Acc, D and Out are dtypes, and `fused` is the epilogue.
muster: 1
name: tiles

defaults:
  name: "{op}_{fused}_{A}_{Acc}_{Out}{suffix}_{target}"
  op: "{op}"
  target: "{target}"
  a: "{A}:row"
  out: "{Out}:row"
  acc: "{Acc}"
  epilogue: "{fused}"
  tile: [tile_m, tile_n]
  requires: blocks < 2 ** 31 and blocks * threads < 2 ** 32
  let:
    blocks: cdiv(m, tile_m) * cdiv(n, tile_n) * batch
    # As `Layout` in types.h numbers them.
    row: 0
    col: 1
    per_row: 2
    per_col: 3
    scalar: 4

instances:

- matrix: &reduce
    tiles:
    - {target: host, tile_m: 4, tile_n: 16, ways: 1, threads: 1}
    - &gpu {target: sm_80, tile_m: 4, tile_n: 128, ways: 1, threads: 128}
    - {<<: *gpu, target: sm_90}
    - {<<: *gpu, target: sm_100}
    - {<<: *gpu, target: sm_120}
    - {<<: *gpu, target: gfx90a}
    - {<<: *gpu, target: gfx942}
    - {<<: *gpu, target: gfx950}
    - {<<: *gpu, target: gfx1100}
    - {<<: *gpu, target: gfx1201}
    op: {op: reduce, partitions: k}
    types:
    - &bf16 {A: f32, Acc: f32, D: bf16, Out: bf16}
    - {<<: *bf16, A: bf16}
    fused: identity
    inputs: {d0_layout: row, d1_layout: row, suffix: ""}
  launch: &no_ds
    module:
      source: ../kernels/reduce.cpp
      defines: {
        A_TYPE: "{A}", ACC_TYPE: "{Acc}", D_TYPE: "{D}", OUT_TYPE: "{Out}", SCALAR_TYPE: f32,
        EPILOGUE: "{fused}", TILE_M: "{tile_m}", TILE_N: "{tile_n}", SUM_WAYS: "{ways}",
        BLOCK_THREADS: "{threads}"}
    symbol: reduce
    grid: blocks
    block: threads
    args: [ptr a, i64 ld_a, i64 stride_a, i32 m, i32 n, "i32 {partitions}", pad 12,
           ptr out, i64 ld_out, i64 stride_out, i32 row]

- matrix: {<<: *reduce, types: [&f16 {A: f32, Acc: f32, D: f16, Out: f16}, *bf16], fused: add}
  ds: &d0 ["{D}:{d0_layout}"]
  launch: &one_d
    <<: *no_ds
    args: [ptr a, i64 ld_a, i64 stride_a, i32 m, i32 n, "i32 {partitions}", pad 4, f32 alpha, f32 beta,
           ptr out, i64 ld_out, i64 stride_out, i32 row, ptr d0, i64 ld_d0, i64 stride_d0, "i32 {d0_layout}"]

- matrix: {<<: *reduce, types: *f16, fused: add_add_fastgelu}
  ds: &d0_d1 ["{D}:{d0_layout}", "{D}:{d1_layout}"]
  launch: &two_ds
    <<: *no_ds
    args: [ptr a, i64 ld_a, i64 stride_a, i32 m, i32 n, "i32 {partitions}", pad 12,
           ptr out, i64 ld_out, i64 stride_out, i32 row, ptr d0, i64 ld_d0, i64 stride_d0, "i32 {d0_layout}",
           ptr d1, i64 ld_d1, i64 stride_d1, "i32 {d1_layout}"]

# For many partitions of a small matrix: several threads share each sum.
- matrix:
    <<: *reduce
    tiles:
    - {target: host, tile_m: 2, tile_n: 16, ways: 3, threads: 1}
    - {target: sm_90, tile_m: 1, tile_n: 128, ways: 8, threads: 256}
    types: [*f16, *bf16]
    inputs: {suffix: _deep}
  launch: *no_ds

# An epilogue is a reduce of one partition.
- matrix: &epilogue {<<: *reduce, op: {op: epilogue, partitions: 1}, types: *f16, fused: [identity, fastgelu]}
  launch: *no_ds

- matrix: {<<: *epilogue, fused: [add, add_relu, add_silu, add_fastgelu, bilinear, linear_combination]}
  ds: *d0
  launch: *one_d

- matrix: {<<: *epilogue, fused: [add_add_fastgelu, multiply_multiply, add_multiply, multiply_add]}
  ds: *d0_d1
  launch: *two_ds

- matrix:
    <<: *epilogue
    fused: multiply_add
    inputs: {d0_layout: per_row, d1_layout: per_col, suffix: _broadcast}
  ds: *d0_d1
  launch: *two_ds
