muster: 1
name: blis

# BLIS's typed interface, which takes a row stride and a column stride for each matrix. 0 is BLIS_NO_TRANSPOSE.
instances:
  - name: "{function}_{a_layout}_{b_layout}_{c_layout}"
    matrix:
      types:
        - {function: sgemm, T: f32}
        - {function: dgemm, T: f64}
        - {function: cgemm, T: cf32}
      a_layout: [row, col]
      b_layout: [row, col]
      c_layout: [row, col]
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
    launch:
      - library: libblis.so.4
        symbol: bli_{function}
        returns: void
        args:
          - i32 0
          - i32 0
          - i64 m
          - i64 n
          - i64 k
          - ptr alpha
          - ptr a
          - i64 max(ld_a, 1) if a_layout == 'row' else 1
          - i64 max(ld_a, 1) if a_layout == 'col' else 1
          - ptr b
          - i64 max(ld_b, 1) if b_layout == 'row' else 1
          - i64 max(ld_b, 1) if b_layout == 'col' else 1
          - ptr beta
          - ptr out
          - i64 max(ld_out, 1) if c_layout == 'row' else 1
          - i64 max(ld_out, 1) if c_layout == 'col' else 1
