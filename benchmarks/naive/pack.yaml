muster: 1
name: naive
defaults:
  op: gemm
  a: f32:row
  b: f32:col
  ds: [f32:row]
  out: f32:row
  acc: f32
  epilogue: bilinear
  launch:
    - module: {source: gemm.cpp}
      symbol: gemm
      grid: cdiv(n, tn), cdiv(m, tm)
      block: tn, tm
      args: [ptr a, ptr b, ptr d0, ptr out, i64 ld_a, i64 ld_b, i64 ld_d0, i64 ld_out,
             i32 m, i32 n, i32 k, f32 alpha, f32 beta]

instances:
  - name: untiled
    target: host
    let: {tm: 1, tn: 1}
  - name: tile_128
    let: {tm: 128, tn: 128}
    target: host
    tile: tm, tn, 32
    stages: 3
  - name: block_{tm}x{tn}
    matrix: {tm: [4, 8, 12, 16, 20, 24, 28, 32], tn: [2, 4, 6, 8, 16]}
    target: sm_90
    tile: tm, tn, 1
  - name: other_{tm}x{tn}
    matrix:
      tm: [2, 3, 5, 6, 7, 9, 10, 11, 13, 14, 15, 17, 18, 19, 21, 22, 23, 25, 26, 27, 29, 30, 31, 33]
      tn: [2, 4, 6, 8, 16]
    target: sm_90
    tile: tm, tn, 1
