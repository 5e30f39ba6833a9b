# The GEMMs on the tuned path. T is the dtype of the inputs and the output, and `fused` is the epilogue.
muster: 1
name: tiles

defaults:
  name: "gemm_{fused}_{T}_{T}_f32_{T}_{a_layout}_{b_layout}_row_{kind}_{tile_m}x{tile_n}x{tile_k}_{target}"
  op: gemm
  target: "{target}"
  a: "{T}:{a_layout}"
  b: "{T}:{b_layout}"
  out: "{T}:row"
  acc: f32
  epilogue: "{fused}"
  tile: ["{tile_m}", "{tile_n}", "{tile_k}"]
  stages: "{stages}"
  split: "{split}"
  # Every line of every operand is made of whole, aligned 16-byte vectors.
  align: 16
  requires:
  - &a_lines (k if a_layout == "row" else m) % 8 == 0
  - &b_lines (k if b_layout == "col" else n) % 8 == 0
  - &out_lines n % 8 == 0
  - &strides (ld_a | ld_b | ld_out | stride_a | stride_b | stride_out) % 8 == 0
  - &grid blocks < 2 ** 31 and blocks * threads < 2 ** 32
  let:
    slices: 1
    blocks: cdiv(m, tile_m) * cdiv(n, tile_n) * slices * batch
    threads: waves_m * waves_n * (1 if target == "host" else 32)
    row: 0  # As `Layout` in types.h numbers them.
    per_col: 3

instances:

# ---- Large problems, in every layout.

- matrix: &usual
    tiles: &large {target: sm_90, tile_m: 128, tile_n: 256, tile_k: 64, waves_m: 2, waves_n: 4, stages: 3}
    T: [f16, bf16]
    fused: identity
    a_layout: [row, col]
    b_layout: [row, col]
    mode: {split: none, kind: tuned}
  launch: &no_ds
    module:
      source: ../kernels/gemm.cpp
      defines: &defines {
        A_TYPE: "{T}", B_TYPE: "{T}", ACC_TYPE: f32, D_TYPE: "{T}", OUT_TYPE: "{T}", SCALAR_TYPE: f32,
        A_LAYOUT: "{a_layout}", B_LAYOUT: "{b_layout}", EPILOGUE: "{fused}",
        TILE_M: "{tile_m}", TILE_N: "{tile_n}", TILE_K: "{tile_k}",
        WAVES_M: "{waves_m}", WAVES_N: "{waves_n}",
        SPLIT: "{split}", STAGES: "{stages}", DIRECT: true, TUNED: true}
    symbol: gemm
    grid: blocks
    block: threads
    shared: stages * (tile_m + tile_n) * tile_k * 2
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, pad 8,
           ptr out, i64 ld_out, i64 stride_out, i32 row]

# ---- Smaller problems, down to the few rows of decoding, in the layout of a linear layer.

- matrix: &linear
    <<: *usual
    tiles:
    - &square {<<: *large, tile_n: 128, waves_n: 2}  # Its 96 KiB fit on every NVIDIA target.
    - {<<: *square, target: sm_80}
    - {<<: *square, target: sm_100}
    - {<<: *square, target: sm_120}
    - {<<: *square, tile_m: 64, tile_k: 128}
    - &thin {<<: *large, tile_m: 16, tile_n: 128, tile_k: 128, waves_m: 1, stages: 4}
    - {<<: *thin, tile_n: 32, tile_k: 256, waves_n: 2}
    a_layout: row
    b_layout: col
  launch: *no_ds

# ---- The host runs the same pipeline, swizzle and edges, with each operand along and across k.

- matrix:
    <<: *usual
    tiles: &host {target: host, tile_m: 16, tile_n: 32, tile_k: 64, waves_m: 1, waves_n: 1, stages: 3}
    T: bf16
    a_layout: col
    b_layout: row
  launch: *no_ds

# ---- Fused epilogues.

- matrix:
    <<: *linear
    tiles: *large
    fused:
    - {fused: linear_combination, d0_layout: row, kind: tuned}
    - {fused: add_relu, d0_layout: per_col, kind: tuned_broadcast}
    mode: {split: none}
  ds: ["{T}:{d0_layout}"]
  requires: [*a_lines, *b_lines, *out_lines, *strides, *grid, (ld_d0 | stride_d0) % 8 == 0]
  launch:
    <<: *no_ds
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, f32 alpha, f32 beta,
           ptr out, i64 ld_out, i64 stride_out, i32 row,
           ptr d0, i64 ld_d0, i64 stride_d0, "i32 {d0_layout}"]

- matrix: {<<: *linear, tiles: [*large, *host], fused: add_add_fastgelu}
  exclude: target == "host" and T == "bf16"
  ds: ["{T}:row", "{T}:row"]
  requires: [*a_lines, *b_lines, *out_lines, *strides, *grid,
             (ld_d0 | ld_d1 | stride_d0 | stride_d1) % 8 == 0]
  launch:
    <<: *no_ds
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, pad 8,
           ptr out, i64 ld_out, i64 stride_out, i32 row,
           ptr d0, i64 ld_d0, i64 stride_d0, i32 row, ptr d1, i64 ld_d1, i64 stride_d1, i32 row]

# ---- Split-K: an f32 workspace of [batch, split_k, m, n], then one of reduce.yaml.

- matrix:
    <<: *linear
    tiles:
    - {<<: *square, tile_m: 64, tile_n: 64, tile_k: 128, stages: 4}
    - *thin
    - {<<: *host, tile_k: 32, stages: 4}
    mode: {split: workspace, kind: tuned_workspace}
  exclude: target == "host" and T == "bf16"
  let: {slices: split_k}
  workspace: batch * split_k * m * n * 4
  launch:
  - <<: *no_ds
    module:
      source: ../kernels/gemm.cpp
      defines: {<<: *defines, D_TYPE: f32, OUT_TYPE: f32}
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, pad 8,
           ptr workspace, i64 n, i64 m * n, i32 row]
  - instance: "reduce_identity_f32_f32_{T}_deep_{target}"
    with: {a: workspace, k: split_k}
