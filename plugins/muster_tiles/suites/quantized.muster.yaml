# The quantised and shuffled formats that inference libraries ship, at a decoding size and two for prompts.
# A tuple is the dtypes of a, b, acc and out, then the layouts of a, b and out.
muster: 1
plugins: [tiles]
sizes: [[1, 576, 1536], [200, 192, 1536], [4096, 7168, 2048]]
tests:
- name: blockscaled_fp8
  quantized:
    a: {scale: "f32:col", block: [1, 128]}
    b: {scale: "f32:row", block: [128, 128]}
  # gfx942 has the fnuz format in place of e4m3.
  types:
  - [e4m3, e4m3, f32, bf16, row, col, row]
  - [e4m3fnuz, e4m3fnuz, f32, bf16, row, col, row]
- name: w4a16
  quantized:
    b: {scale: "f16:row", zero: "u4:row", block: [128, 1]}
  types:
  - [f16, u4, f32, f16, row, col, row]
- name: mxfp4
  quantized:
    a: {scale: "e8m0:row", block: [1, 32]}
    b: {scale: "e8m0:col", block: [32, 1]}
  types:
  - [e2m1, e2m1, f32, bf16, row, col, row]
- name: preshuffled
  packing: {b: "(k1 k2:8) (n1 n2:16) -> n1 k1 n2 k2"}
  types:
  - [bf16, bf16, f32, bf16, row, col, row]
