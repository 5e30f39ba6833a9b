muster: 1
name: onednn

defaults:
  op: gemm
  target: host
  acc: f32
  align: 2

instances:
  # 78 is 'N', and 84 is 'T'.
  - name: "sgemm_{a_layout}_{b_layout}"
    matrix: {a_layout: [row, col], b_layout: [row, col]}
    a: "f32:{a_layout}"
    b: "f32:{b_layout}"
    ds: [f32:row]
    out: f32:row
    epilogue: linear_combination
    alias: {out: d0}
    empty: true
    launch:
      - library: libdnnl.so.3
        symbol: dnnl_sgemm
        args:
          - i8 78 if a_layout == 'row' else 84
          - i8 78 if b_layout == 'row' else 84
          - i64 m
          - i64 n
          - i64 k
          - f32 alpha
          - ptr a
          - i64 max(ld_a, 1)
          - ptr b
          - i64 max(ld_b, 1)
          - f32 beta
          - ptr out
          - i64 max(ld_out, 1)

  - name: "matmul_{T}_{a_layout}_{b_layout}"
    matrix: {T: [f32, bf16], a_layout: [row, col], b_layout: [row, col]}
    a: "{T}:{a_layout}"
    b: "{T}:{b_layout}"
    out: "{T}:row"
    launch:
      - library: {source: onednn.cpp, defines: {TYPE: "{T}"}, libraries: [dnnl]}
        symbol: matmul
        supports: refusal
        args: [i64 batch, i64 m, i64 n, i64 k, ptr a, bool a_layout == 'row', i64 ld_a, i64 stride_a,
               ptr b, bool b_layout == 'row', i64 ld_b, i64 stride_b, ptr out, i64 ld_out, i64 stride_out]
