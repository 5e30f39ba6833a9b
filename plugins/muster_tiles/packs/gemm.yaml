# The plain path's GEMMs. A, B, Acc, D, Out and Scalar are dtypes, and `fused` is the epilogue.
# Each entry starts from the axes of `*usual`, and replaces some. `isa` keeps Composable Kernel's tuples to
# the AMD architectures that it builds them for: xdl is CDNA, and wmma is RDNA.
muster: 1
name: tiles

defaults:
  name: "gemm_{fused}_{A}_{B}_{Acc}_{Out}_{a_layout}_{b_layout}_{out_layout}{suffix}_{tile_m}x{tile_n}x{tile_k}_{target}"
  op: gemm
  target: "{target}"
  a: "{A}:{a_layout}"
  b: "{B}:{b_layout}"
  out: "{Out}:{out_layout}"
  acc: "{Acc}"
  scalars: "{Scalar}"
  epilogue: "{fused}"
  tile: ["{tile_m}", "{tile_n}", "{tile_k}"]
  stages: "{stages}"
  split: "{split}"
  numerics: {flush: "{flush}"}
  requires: blocks < 2 ** 31 and blocks * threads < 2 ** 32
  let:
    slices: 1
    blocks: cdiv(m, tile_m) * cdiv(n, tile_n) * slices * batch
    threads: waves_m * waves_n * lanes
    # As `Layout` in types.h numbers them.
    row: 0
    col: 1
    per_row: 2
    per_col: 3
    scalar: 4

instances:

# ---- Plain GEMMs.

- matrix: &usual
    tiles:
    - {target: host, isa: host, lanes: 1, flush: false,
       tile_m: 8, tile_n: 12, tile_k: 8, waves_m: 1, waves_n: 1}
    - &large {target: sm_90, isa: mma, lanes: 32, flush: false,
              tile_m: 128, tile_n: 128, tile_k: 32, waves_m: 2, waves_n: 4}
    - &medium {<<: *large, tile_m: 64, tile_n: 64, waves_n: 2}
    - &small {<<: *large, tile_m: 32, tile_n: 32, tile_k: 64, waves_n: 2}
    - {<<: *medium, target: sm_80}
    - {<<: *small, target: sm_80}
    - {<<: *medium, target: sm_100}
    - {<<: *medium, target: sm_120}
    - &cdna {<<: *medium, target: gfx942, isa: xdl, lanes: 64}
    - {<<: *cdna, target: gfx90a, flush: true}  # Its MFMA flushes 16-bit subnormals.
    - {<<: *cdna, target: gfx950}
    - {<<: *medium, target: gfx1100, isa: wmma}
    - {<<: *medium, target: gfx1201, isa: wmma}
    types:
    - &f16 {A: f16, B: f16, Acc: f32, D: f16, Out: f16, Scalar: f32}
    - &bf16 {A: bf16, B: bf16, Acc: f32, D: bf16, Out: bf16, Scalar: f32}
    fused: identity
    a_layout: row
    b_layout: [row, col]
    outputs: &by_rows {d0_layout: row, d1_layout: row, out_layout: row}
    mode: {split: none, stages: 1, direct: false, suffix: ""}
  launch: &no_ds
    module:
      source: ../kernels/gemm.cpp
      defines: &defines {
        A_TYPE: "{A}", B_TYPE: "{B}", ACC_TYPE: "{Acc}", D_TYPE: "{D}", OUT_TYPE: "{Out}",
        SCALAR_TYPE: "{Scalar}", A_LAYOUT: "{a_layout}", B_LAYOUT: "{b_layout}", EPILOGUE: "{fused}",
        TILE_M: "{tile_m}", TILE_N: "{tile_n}", TILE_K: "{tile_k}",
        WAVES_M: "{waves_m}", WAVES_N: "{waves_n}",
        SPLIT: "{split}", STAGES: "{stages}", DIRECT: "{direct}", TUNED: false}
    symbol: gemm
    grid: blocks
    block: threads
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, pad 8,
           ptr out, i64 ld_out, i64 stride_out, "i32 {out_layout}"]

# ---- Composable Kernel's gemm_add tests. Its bilinear tuples are among rocWMMA's, below.

- matrix: {<<: *usual, types: *f16, fused: fastgelu, a_layout: [row, col]}
  exclude: isa == "xdl"
  launch: *no_ds

- matrix: {<<: *usual, fused: [add, add_relu, add_silu], b_layout: row}
  exclude: isa == "xdl"
  ds: &d0 ["{D}:{d0_layout}"]
  launch: &one_d
    <<: *no_ds
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, "{Scalar} alpha", "{Scalar} beta",
           ptr out, i64 ld_out, i64 stride_out, "i32 {out_layout}",
           ptr d0, i64 ld_d0, i64 stride_d0, "i32 {d0_layout}"]

- matrix:
    <<: *usual
    types: [{<<: *f16, B: i8}, &bf16_i8 {<<: *bf16, B: i8}]
    fused: [add, add_relu, add_silu, add_fastgelu]
    b_layout: row
  exclude: isa == "wmma"
  ds: *d0
  launch: *one_d

- matrix: {<<: *usual, types: *f16, fused: add_fastgelu, a_layout: [row, col]}
  exclude: isa == "xdl"
  ds: *d0
  launch: *one_d

- matrix: {<<: *usual, types: *f16, fused: [add_add_fastgelu, add_multiply], a_layout: [row, col]}
  exclude: isa == "xdl"
  ds: &d0_d1 ["{D}:{d0_layout}", "{D}:{d1_layout}"]
  launch: &two_ds
    <<: *no_ds
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, pad 8,
           ptr out, i64 ld_out, i64 stride_out, "i32 {out_layout}",
           ptr d0, i64 ld_d0, i64 stride_d0, "i32 {d0_layout}",
           ptr d1, i64 ld_d1, i64 stride_d1, "i32 {d1_layout}"]

- matrix: {<<: *usual, types: [*f16, {<<: *f16, B: e4m3, D: f32}], fused: multiply_add}
  exclude: [isa == "xdl", B == "e4m3" and target == "gfx1100"]
  ds: *d0_d1
  launch: *two_ds

- matrix:
    <<: *usual
    types:
    - {<<: *f16, A: e4m3, B: e4m3, D: f32}
    - {<<: *bf16, A: e4m3, B: e4m3, D: f32}
    - {<<: *f16, A: i8, B: i8, Acc: i32}
    - &scaled_i8 {<<: *bf16, A: i8, B: i8, Acc: i32, D: f32}
    fused: multiply_multiply
    b_layout: col
    outputs: {<<: *by_rows, d1_layout: col}
  exclude: [isa == "xdl", B == "e4m3" and target == "gfx1100"]
  ds: *d0_d1
  launch: *two_ds

# ---- Broadcast ds: a bias, a shift under the BLAS rule, and scales for rows and columns.

- matrix:
    <<: *usual
    types: *f16
    fused:
    - {fused: add_relu, d0_layout: per_col}
    - {fused: linear_combination, d0_layout: scalar}
    b_layout: col
    outputs: {out_layout: row}
    mode: &broadcast {split: none, stages: 1, direct: false, suffix: _broadcast}
  ds: *d0
  launch: *one_d

- matrix:
    <<: *usual
    types: *scaled_i8
    fused: multiply_multiply
    b_layout: col
    outputs: {d0_layout: per_row, d1_layout: per_col, out_layout: row}
    mode: *broadcast
  ds: *d0_d1
  launch: *two_ds

# ---- Composable Kernel's split-K examples: atomic. Every add rounds to the output's dtype, and
# a GPU's atomic add of f32 may flush subnormals.

- &atomic
  matrix:
    <<: *usual
    types:
    - &f32 {A: f32, B: f32, Acc: f32, D: f32, Out: f32, Scalar: f32}
    - {<<: *f32, A: bf16, B: bf16}
    b_layout: col
    mode: &atomically {split: atomic, stages: 1, direct: false, suffix: _atomic}
  exclude:
  - isa == "wmma"
  - &too_wide isa == "mma" and A in ("f32", "f64") and tile_m == 128  # For 48 KiB of shared memory.
  let: &sliced {slices: split_k}
  zeroed: out
  numerics: {flush: true}
  launch: *no_ds

- &narrow_atomic
  <<: *atomic
  matrix:
    <<: *usual
    types:
    - *f16
    - {<<: *f16, B: e4m3fnuz}
    - {<<: *f16, B: e4m3}
    - &i8 {A: i8, B: i8, Acc: i32, D: i32, Out: i32, Scalar: i32}
    - {<<: *i8, A: i4, B: i4}
    b_layout: col
    mode: *atomically
  exclude:
  - isa == "wmma"
  - target == "gfx950" and B == "e4m3fnuz"
  - target in ("gfx90a", "gfx942") and B == "e4m3"
  numerics: {flush: "{flush}", partial: "{Out}"}

- <<: *narrow_atomic
  matrix:
    <<: *usual
    types: *f16
    b_layout: col
    mode: {split: atomic, stages: 2, direct: true, suffix: _atomic_direct}

# ---- The same examples: a workspace of [batch, split_k, m, n] in the dtype W, then one of reduce.yaml.

- &two_pass
  matrix:
    <<: *usual
    types: [{<<: *bf16, W: bf16}, {<<: *bf16_i8, W: f32}]
    b_layout: row
    mode: &in_workspace {split: workspace, stages: 1, direct: false, suffix: _workspace}
  let: *sliced
  workspace: batch * split_k * m * n * (4 if W == "f32" else 2)
  numerics: {flush: "{flush}", partial: "{W}"}
  launch:
  - <<: *no_ds
    module:
      source: ../kernels/gemm.cpp
      defines: {<<: *defines, D_TYPE: "{W}", OUT_TYPE: "{W}", EPILOGUE: identity}
    args: [ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b,
           i32 m, i32 n, i32 k, i32 slices, pad 8,
           ptr workspace, i64 n, i64 m * n, i32 row]
  - instance: "reduce_{fused}_{W}_{Acc}_{Out}_{target}"
    with: {a: workspace, k: split_k}

- <<: *two_pass
  matrix: {<<: *usual, W: f32, fused: add, b_layout: row, mode: *in_workspace}
  ds: *d0

- <<: *two_pass
  matrix: {<<: *usual, types: *f16, W: f32, fused: add_add_fastgelu, b_layout: row, mode: *in_workspace}
  ds: *d0_d1

# ---- rocWMMA's matrix: on the usual tiles for the host and NVIDIA, and on its own blocks for AMD.

- matrix: &rocwmma
    <<: *usual
    types:
    - *i8
    - {<<: *f32, A: e4m3, B: e4m3}
    - {<<: *f32, A: e5m2, B: e5m2}
    - {<<: *f32, A: e4m3fnuz, B: e4m3fnuz}
    - {<<: *f32, A: e5m2fnuz, B: e5m2fnuz}
    - {<<: *f32, A: bf16, B: bf16}
    - {<<: *f32, A: f16, B: f16}
    - *f32
    - {<<: *f32, A: tf32, B: tf32}
    - {A: f64, B: f64, Acc: f64, D: f64, Out: f64, Scalar: f64}
    - {<<: *i8, D: i8, Out: i8, Scalar: f32}
    - {<<: *bf16, Acc: bf16}
    - *bf16
    - {<<: *f16, Acc: f16}
    - *f16
    fused: bilinear
    a_layout: [row, col]
    outputs: [{d0_layout: row, out_layout: row}, {d0_layout: col, out_layout: col}]
  exclude: ['isa in ("xdl", "wmma")', *too_wide]
  ds: *d0
  launch: *one_d

# On AMD a block is one wave's work, so the tile is the block. One block has all eight layouts.
- &on_amd
  matrix: &one_block
    <<: *rocwmma
    tiles: {tile_m: 16, tile_n: 16, tile_k: 32}
    waves: {waves_m: 1, waves_n: 1}
    architectures:
    - {target: gfx90a, lanes: 64, flush: true}
    - {target: gfx942, lanes: 64, flush: false}
    - {target: gfx950, lanes: 64, flush: false}
    - {target: gfx1100, lanes: 32, flush: false}
    - {target: gfx1201, lanes: 32, flush: false}
  exclude: &no_instruction
    lanes == 32 and A in ("f32", "f64")
    or A in ("tf32", "e4m3fnuz", "e5m2fnuz") and target != "gfx942"
    or A in ("e4m3", "e5m2") and target not in ("gfx950", "gfx1201")
  ds: *d0
  launch: *one_d

# The other eleven have one. Without the three lines of layouts they have all eight, and the pack doubles.
- <<: *on_amd
  matrix:
    <<: *one_block
    a_layout: row
    b_layout: col
    outputs: *by_rows
    tiles:
    - {tile_m: 16, tile_n: 16, tile_k: 4}
    - {tile_m: 16, tile_n: 16, tile_k: 16}
    - {tile_m: 16, tile_n: 16, tile_k: 64}
    - {tile_m: 16, tile_n: 16, tile_k: 128}
    - {tile_m: 16, tile_n: 16, tile_k: 256}
    - {tile_m: 32, tile_n: 32, tile_k: 2}
    - {tile_m: 32, tile_n: 32, tile_k: 8}
    - {tile_m: 32, tile_n: 32, tile_k: 16}
    - {tile_m: 32, tile_n: 32, tile_k: 32}
    - {tile_m: 32, tile_n: 32, tile_k: 64}
    - {tile_m: 32, tile_n: 32, tile_k: 128}
  exclude:
  - tile_m == 32 and (lanes == 32 or A == "f64")
  - *no_instruction
  # A block's k is a multiple of a step: these for 16x16, and half of them for 32x32.
  - tile_k * tile_m // 16 % (4 if A in ("f32", "f64") else 8 if A == "tf32" else 16)
  - target in ("gfx942", "gfx950") and A in ("i8", "e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
    and tile_k * tile_m // 16 % 32
  # rocWMMA asks more of gfx950's 32x32 blocks.
  - target == "gfx950" and tile_m == 32 and tile_k % (8 if A == "f32" else 16)
