# The GEMMs of a layer of experts, and of a gated MLP, while decoding and for a prompt.
# A tuple is the dtypes of a, b, acc and out, then the layouts of a, b and out.
muster: 1
plugins: [tiles]
sizes:
- {m: 4, n: 128, k: 512, groups: 64}
- {m: 2048, n: 768, k: 2048, groups: 16}
types:
- [bf16, bf16, f32, bf16, row, col, row]
tests:
- {name: masked, groups: {layout: masked}}
- {name: routed, groups: {layout: routed, top_k: 2}}
- name: contiguous_blockscaled
  groups: {layout: contiguous, align: 128}
  <<: &fp8
    quantized:
      a: {scale: "f32:col", block: [1, 128]}
      b: {scale: "f32:row", block: [128, 128]}
    # gfx942 has the fnuz format in place of e4m3.
    types:
    - [e4m3, e4m3, f32, bf16, row, col, row]
    - [e4m3fnuz, e4m3fnuz, f32, bf16, row, col, row]
- name: routed_blockscaled_gated
  <<: *fp8
  groups: {layout: routed, top_k: 3}
  gate: halves
  epilogue: silu(acc0) * acc1
- &gated
  name: gated_halves
  gate: halves
  epilogue: silu(acc0) * acc1
  sizes: [[4, 128, 512], [2048, 768, 2048]]
- {<<: *gated, name: gated_interleaved, gate: interleaved}
