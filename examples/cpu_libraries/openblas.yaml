muster: 1
name: openblas

defaults:
  op: gemm
  target: host
  a: "{T}:{a_layout}"
  b: "{T}:{b_layout}"
  ds: ["{T}:{c_layout}"]
  out: "{T}:{c_layout}"
  acc: "{T}"
  epilogue: linear_combination
  alias: {out: d0}
  align: 4
  empty: true
  # CblasRowMajor is 101 and CblasColMajor 102. CblasNoTrans is 111 and CblasTrans 112.
  let:
    order: 101 if c_layout == 'row' else 102
    trans_a: 111 if a_layout == c_layout else 112
    trans_b: 111 if b_layout == c_layout else 112

instances:
  - name: "{function}_{a_layout}_{b_layout}_{c_layout}"
    matrix:
      types:
        - {function: sgemm, T: f32, scalar: f32}
        - {function: dgemm, T: f64, scalar: f64}
        - {function: cgemm, T: cf32, scalar: ptr}
      a_layout: [row, col]
      b_layout: [row, col]
      c_layout: [row, col]
    launch:
      - library: libopenblas.so.0
        symbol: cblas_{function}
        returns: void
        args: [i32 order, i32 trans_a, i32 trans_b, i32 m, i32 n, i32 k, "{scalar} alpha", ptr a, "i32 max(ld_a, 1)",
               ptr b, "i32 max(ld_b, 1)", "{scalar} beta", ptr out, "i32 max(ld_out, 1)"]

  - name: "{function}_batch_strided_{c_layout}"
    matrix:
      types:
        - {function: sgemm, T: f32, scalar: f32}
        - {function: dgemm, T: f64, scalar: f64}
        - {function: cgemm, T: cf32, scalar: ptr}
      layouts:
        - {a_layout: row, b_layout: row, c_layout: row}
        - {a_layout: col, b_layout: col, c_layout: col}
    launch:
      - library: libopenblas.so.0
        symbol: cblas_{function}_batch_strided
        returns: void
        args: [i32 order, i32 trans_a, i32 trans_b, i32 m, i32 n, i32 k, "{scalar} alpha",
               ptr a, "i32 max(ld_a, 1)", i32 stride_a, ptr b, "i32 max(ld_b, 1)", i32 stride_b,
               "{scalar} beta", ptr out, "i32 max(ld_out, 1)", i32 stride_out, i32 batch]
