# GEMMs with quantised or shuffled operands, groups, gates and statistics.
# A, B and Out are dtypes, and Factor is the one that is multiplied.
# The arguments are: a, its scales and zero points; the same for b; the groups; out; statistics; the sizes.
# `pad` stands for those that an instance lacks.
muster: 1
name: tiles

defaults:
  name: "gemm_{kind}_{A}_{B}_{Out}_{tile_m}x{tile_n}x{tile_k}_{target}"
  op: gemm
  target: "{target}"
  a: "{A}:row"
  b: "{B}:col"
  out: "{Out}:row"
  acc: f32
  tile: ["{tile_m}", "{tile_n}", "{tile_k}"]
  numerics: {flush: "{flush}"}
  requires: blocks < 2 ** 31 and blocks * threads < 2 ** 32
  let:
    down: cdiv(m, tile_m) * batch
    across: cdiv(n, tile_n)
    blocks: down * across
    threads: waves * waves * lanes

instances:

# ---- AITER's shuffled weights.

- matrix: &usual
    # Fp8 is a target's own 8-bit dtype, and Fp8Factor is f16 where no instruction takes that.
    tiles:
    - {target: host, lanes: 1, waves: 1, tile_m: 16, tile_n: 24, tile_k: 32,
       Fp8: e4m3, Fp8Factor: e4m3, flush: false}
    - &gpu {target: sm_90, lanes: 32, waves: 2, tile_m: 64, tile_n: 64, tile_k: 32,
            Fp8: e4m3, Fp8Factor: e4m3, flush: false}
    - {<<: *gpu, target: sm_80}
    - {<<: *gpu, target: sm_100}
    - {<<: *gpu, target: sm_120}
    - {<<: *gpu, target: gfx90a, lanes: 64, Fp8Factor: f16, flush: true}
    - {<<: *gpu, target: gfx942, lanes: 64, Fp8: e4m3fnuz, Fp8Factor: e4m3fnuz}
    - {<<: *gpu, target: gfx950, lanes: 64}
    - {<<: *gpu, target: gfx1100, Fp8Factor: f16}
    - {<<: *gpu, target: gfx1201}
    types: &bf16 {A: bf16, B: bf16, Factor: bf16, Out: bf16}
    kind: preshuffled
  packing: {b: "(k1 k2:8) (n1 n2:16) -> n1 k1 n2 k2"}
  launch: &launch
    module:
      source: ../kernels/inference.cpp
      defines: {<<: &plain {
        A_TYPE: "{A}", B_TYPE: "{B}", FACTOR_TYPE: "{Factor}", OUT_TYPE: "{Out}", ORDER_OF_B: along_k,
        SCALED: none, SCALE_TYPE: f32, SCALE_ORDER: across_k, BLOCK_N: 1, BLOCK_K: 1,
        GROUPS: none, ROUTES: 1, GATE: none, STATISTICS: false,
        TILE_M: "{tile_m}", TILE_N: "{tile_n}", TILE_K: "{tile_k}", WAVES: "{waves}"}, ORDER_OF_B: shuffled}
    symbol: gemm
    grid: blocks
    block: threads
    args: [ptr a, i64 ld_a, i64 stride_a, pad 48, ptr b, "i64 16 * round_up(k, 8)", i64 stride_b, pad 48,
           pad 32, ptr out, i64 ld_out, i64 stride_out, pad 32, i32 m, i32 n, i32 k]

# ---- DeepSeek's fp8.

- &fp8
  matrix: {<<: *usual, kind: blockscaled}
  name: "gemm_{kind}_{Fp8}_{Fp8}_{Out}_{tile_m}x{tile_n}x{tile_k}_{target}"
  a: "{Fp8}:row"
  b: "{Fp8}:col"
  quantized:
    a: {scale: "f32:col", block: [1, 128]}
    b: {scale: "f32:row", block: [128, 128]}
  launch:
    <<: *launch
    module:
      source: ../kernels/inference.cpp
      defines: &blockscaled {
        <<: *plain, A_TYPE: "{Fp8}", B_TYPE: "{Fp8}", FACTOR_TYPE: "{Fp8Factor}",
        SCALED: sums, BLOCK_N: 128, BLOCK_K: 128}
    args: [ptr a, i64 ld_a, i64 stride_a, ptr scale_a, i64 ld_scale_a, i64 stride_scale_a, pad 24,
           ptr b, i64 ld_b, i64 stride_b, ptr scale_b, i64 ld_scale_b, i64 stride_scale_b, pad 24,
           pad 32, ptr out, i64 ld_out, i64 stride_out, pad 32, i32 m, i32 n, i32 k]

# ---- 4-bit weights with zero points, as in GPTQ and AWQ. They are dequantised to f16.

- matrix: {<<: *usual, types: {A: f16, B: u4, Factor: f16, Out: f16}, kind: w4a16}
  quantized:
    b: {scale: "f16:row", zero: "u4:row", block: [128, 1]}
  numerics: {flush: "{flush}", operand_dtype: f16}
  launch:
    <<: *launch
    module:
      source: ../kernels/inference.cpp
      defines: {<<: *plain, SCALED: values, SCALE_TYPE: f16, BLOCK_K: 128}
    args: [ptr a, i64 ld_a, i64 stride_a, pad 48,
           ptr b, i64 ld_b, i64 stride_b, ptr scale_b, i64 ld_scale_b, i64 stride_scale_b,
           ptr zero_b, i64 ld_zero_b, i64 stride_zero_b,
           pad 32, ptr out, i64 ld_out, i64 stride_out, pad 32, i32 m, i32 n, i32 k]

# ---- MXFP4, with its scales in Blackwell's tiles of 128 by 4.

- matrix: {<<: *usual, types: {<<: *bf16, A: e2m1, B: e2m1}, kind: mxfp4}
  quantized:
    a: {scale: "e8m0:row", block: [1, 32]}
    b: {scale: "e8m0:col", block: [32, 1]}
  packing:
    scale_a: (m1 m2:4 m3:32) (k1 k2:4) -> m1 k1 m3 m2 k2
    scale_b: (k1 k2:4) (n1 n2:4 n3:32) -> n1 k1 n3 n2 k2
  let: {ld_scales: "512 * cdiv(k, 128)"}
  launch:
    <<: *launch
    module:
      source: ../kernels/inference.cpp
      defines: {<<: *plain, SCALED: sums, SCALE_TYPE: e8m0, SCALE_ORDER: swizzled, BLOCK_K: 32}
    args: [ptr a, i64 ld_a, i64 stride_a, ptr scale_a, i64 ld_scales, i64 stride_scale_a, pad 24,
           ptr b, i64 ld_b, i64 stride_b, ptr scale_b, i64 ld_scales, i64 stride_scale_b, pad 24,
           pad 32, ptr out, i64 ld_out, i64 stride_out, pad 32, i32 m, i32 n, i32 k]

# ---- Groups. Where they share their rows, each may end in a partial tile, and spare blocks return at once.

- matrix: {<<: *usual, kind: contiguous}
  groups: {layout: contiguous}
  let: &end_to_end {down: m // tile_m + groups}
  launch:
    <<: *launch
    module: {source: ../kernels/inference.cpp, defines: {<<: *plain, GROUPS: contiguous}}
    args: [ptr a, i64 ld_a, i64 0, pad 48, ptr b, i64 ld_b, i64 stride_b, pad 48,
           ptr group_offsets, ptr group_offsets + 4, ptr 0, i64 groups,
           ptr out, i64 ld_out, i64 0, pad 32, i32 m, i32 n, i32 k]

- <<: *fp8
  matrix: {<<: *usual, kind: contiguous_blockscaled}
  groups: {layout: contiguous, align: 128}
  let: *end_to_end
  launch:
    <<: *launch
    module: {source: ../kernels/inference.cpp, defines: {<<: *blockscaled, GROUPS: contiguous}}
    args: [ptr a, i64 ld_a, i64 0, ptr scale_a, i64 ld_scale_a, i64 0, pad 24,
           ptr b, i64 ld_b, i64 stride_b, ptr scale_b, i64 ld_scale_b, i64 stride_scale_b, pad 24,
           ptr group_starts, ptr group_ends, ptr 0, i64 groups,
           ptr out, i64 ld_out, i64 0, pad 32, i32 m, i32 n, i32 k]

- matrix: {<<: *usual, kind: masked}
  groups: {layout: masked}
  let: {down: "cdiv(m, tile_m) * groups"}
  launch:
    <<: *launch
    module: {source: ../kernels/inference.cpp, defines: {<<: *plain, GROUPS: masked}}
    args: [ptr a, i64 ld_a, i64 stride_a, pad 48, ptr b, i64 ld_b, i64 stride_b, pad 48,
           ptr 0, ptr group_sizes, ptr 0, i64 groups,
           ptr out, i64 ld_out, i64 stride_out, pad 32, i32 m, i32 n, i32 k]

- &routed
  matrix: {<<: *usual, kind: routed}
  groups: {layout: routed, top_k: 2}
  let: &sorted_rows {down: m * top_k // tile_m + groups}
  buffers: {starts: 4 * groups, ends: 4 * groups, sorted: 4 * m * top_k}
  prepare:
    module: {source: ../kernels/sort.cpp, defines: {BLOCK_THREADS: "{waves} * {waves} * {lanes}"}}
    symbol: sort
    grid: groups
    block: threads
    args: [ptr group_ids, ptr starts, ptr ends, ptr sorted, i32 m * top_k]
  launch:
    <<: *launch
    module: {source: ../kernels/inference.cpp, defines: {<<: *plain, GROUPS: routed, ROUTES: 2}}
    args: [ptr a, i64 ld_a, i64 0, pad 48, ptr b, i64 ld_b, i64 stride_b, pad 48,
           ptr starts, ptr ends, ptr sorted, i64 groups,
           ptr out, i64 ld_out, i64 0, pad 32, i32 m, i32 n, i32 k]

# ---- SwiGLU. A tile holds two columns of b for each of the output's, so `tile` has half of its n.

- &gated
  matrix:
    <<: *usual
    kind: [{kind: gated_halves, order: halves}, {kind: gated_interleaved, order: interleaved}]
  gate: "{order}"
  epilogue: silu(acc0) * acc1
  tile: [tile_m, tile_n // 2, tile_k]
  let: &paired {across: "cdiv(n, tile_n // 2)"}
  launch:
    <<: *launch
    module: {source: ../kernels/inference.cpp, defines: {<<: *plain, GATE: "{order}"}}
    args: [ptr a, i64 ld_a, i64 stride_a, pad 48, ptr b, i64 ld_b, i64 stride_b, pad 48,
           pad 32, ptr out, i64 ld_out, i64 stride_out, pad 32, i32 m, i32 n, i32 k]

# ---- The first GEMM of a layer of experts: routed, block-scaled and gated at once.

- <<: [*routed, *fp8, *gated]
  matrix: {<<: *usual, kind: routed_blockscaled_gated, order: halves}
  groups: {layout: routed, top_k: 3}
  let: {<<: [*sorted_rows, *paired]}
  launch:
    <<: *launch
    module:
      source: ../kernels/inference.cpp
      defines: {<<: *blockscaled, GROUPS: routed, ROUTES: 3, GATE: halves}
    args: [ptr a, i64 ld_a, i64 0, ptr scale_a, i64 ld_scale_a, i64 0, pad 24,
           ptr b, i64 ld_b, i64 stride_b, ptr scale_b, i64 ld_scale_b, i64 stride_scale_b, pad 24,
           ptr starts, ptr ends, ptr sorted, i64 groups,
           ptr out, i64 ld_out, i64 0, pad 32, i32 m, i32 n, i32 k]

# ---- The statistics that a layer norm needs, as in Composable Kernel's gemm_reduce. Tiles add them atomically.

- matrix: {<<: *usual, kind: statistics}
  outputs:
    mean: {type: "f32:per_row", reduction: mean}
    mean_square: {type: "f32:per_row", reduction: mean, value: result * result}
  zeroed: [mean, mean_square]
  deterministic: false
  launch:
    <<: *launch
    module: {source: ../kernels/inference.cpp, defines: {<<: *plain, STATISTICS: true}}
    args: [ptr a, i64 ld_a, i64 stride_a, pad 48, ptr b, i64 ld_b, i64 stride_b, pad 48,
           pad 32, ptr out, i64 ld_out, i64 stride_out,
           ptr mean, i64 stride_mean, ptr mean_square, i64 stride_mean_square, i32 m, i32 n, i32 k]
