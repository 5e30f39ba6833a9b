muster: 1
name: stored
defaults: {op: gemm, target: host, a: f32:row, b: f32:col, out: f32:row, acc: f32}
instances:
  - name: "{kernel}"
    matrix: {kernel: [right, short_loop, empty]}
    tile: 4, 4, 2
    requires: [k >= 2]
    launch:
      - module: {source: kernels.cpp}
        symbol: "{kernel}"
        args: [ptr a, ptr b, ptr out, i32 m, i32 n, i32 k]
