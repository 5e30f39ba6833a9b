# The tuples and sizes of rocWMMA's test/gemm, base and extended. Its names give the input, output and acc.
# A tuple is the dtypes of a, b, acc, each d and out, then the layouts of a, b, each d and out.
muster: 1
epilogue: bilinear
split: none
sizes: [[64, 64, 1024], [32, 64, 1024], [64, 32, 1024], [256, 256, 1024], [2048, 64, 1024], [64, 2048, 1024], [512, 512, 512]]
alpha: 2
beta: 2
tests:
- name: i8_i32_i32
  types:
  - [i8, i8, i32, i32, i32, row, row, row, row]
  - [i8, i8, i32, i32, i32, row, col, row, row]
  - [i8, i8, i32, i32, i32, col, row, row, row]
  - [i8, i8, i32, i32, i32, col, col, row, row]
  - [i8, i8, i32, i32, i32, row, row, col, col]
  - [i8, i8, i32, i32, i32, row, col, col, col]
  - [i8, i8, i32, i32, i32, col, row, col, col]
  - [i8, i8, i32, i32, i32, col, col, col, col]
- name: e4m3_f32_f32
  types:
  - [e4m3, e4m3, f32, f32, f32, row, row, row, row]
  - [e4m3, e4m3, f32, f32, f32, row, col, row, row]
  - [e4m3, e4m3, f32, f32, f32, col, row, row, row]
  - [e4m3, e4m3, f32, f32, f32, col, col, row, row]
  - [e4m3, e4m3, f32, f32, f32, row, row, col, col]
  - [e4m3, e4m3, f32, f32, f32, row, col, col, col]
  - [e4m3, e4m3, f32, f32, f32, col, row, col, col]
  - [e4m3, e4m3, f32, f32, f32, col, col, col, col]
- name: e5m2_f32_f32
  types:
  - [e5m2, e5m2, f32, f32, f32, row, row, row, row]
  - [e5m2, e5m2, f32, f32, f32, row, col, row, row]
  - [e5m2, e5m2, f32, f32, f32, col, row, row, row]
  - [e5m2, e5m2, f32, f32, f32, col, col, row, row]
  - [e5m2, e5m2, f32, f32, f32, row, row, col, col]
  - [e5m2, e5m2, f32, f32, f32, row, col, col, col]
  - [e5m2, e5m2, f32, f32, f32, col, row, col, col]
  - [e5m2, e5m2, f32, f32, f32, col, col, col, col]
- name: e4m3fnuz_f32_f32
  types:
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, row, row, row, row]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, row, col, row, row]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, col, row, row, row]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, col, col, row, row]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, row, row, col, col]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, row, col, col, col]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, col, row, col, col]
  - [e4m3fnuz, e4m3fnuz, f32, f32, f32, col, col, col, col]
- name: e5m2fnuz_f32_f32
  types:
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, row, row, row, row]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, row, col, row, row]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, col, row, row, row]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, col, col, row, row]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, row, row, col, col]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, row, col, col, col]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, col, row, col, col]
  - [e5m2fnuz, e5m2fnuz, f32, f32, f32, col, col, col, col]
- name: bf16_f32_f32
  types:
  - [bf16, bf16, f32, f32, f32, row, row, row, row]
  - [bf16, bf16, f32, f32, f32, row, col, row, row]
  - [bf16, bf16, f32, f32, f32, col, row, row, row]
  - [bf16, bf16, f32, f32, f32, col, col, row, row]
  - [bf16, bf16, f32, f32, f32, row, row, col, col]
  - [bf16, bf16, f32, f32, f32, row, col, col, col]
  - [bf16, bf16, f32, f32, f32, col, row, col, col]
  - [bf16, bf16, f32, f32, f32, col, col, col, col]
- name: f16_f32_f32
  types:
  - [f16, f16, f32, f32, f32, row, row, row, row]
  - [f16, f16, f32, f32, f32, row, col, row, row]
  - [f16, f16, f32, f32, f32, col, row, row, row]
  - [f16, f16, f32, f32, f32, col, col, row, row]
  - [f16, f16, f32, f32, f32, row, row, col, col]
  - [f16, f16, f32, f32, f32, row, col, col, col]
  - [f16, f16, f32, f32, f32, col, row, col, col]
  - [f16, f16, f32, f32, f32, col, col, col, col]
- name: f32_f32_f32
  types:
  - [f32, f32, f32, f32, f32, row, row, row, row]
  - [f32, f32, f32, f32, f32, row, col, row, row]
  - [f32, f32, f32, f32, f32, col, row, row, row]
  - [f32, f32, f32, f32, f32, col, col, row, row]
  - [f32, f32, f32, f32, f32, row, row, col, col]
  - [f32, f32, f32, f32, f32, row, col, col, col]
  - [f32, f32, f32, f32, f32, col, row, col, col]
  - [f32, f32, f32, f32, f32, col, col, col, col]
- name: tf32_f32_f32
  types:
  - [tf32, tf32, f32, f32, f32, row, row, row, row]
  - [tf32, tf32, f32, f32, f32, row, col, row, row]
  - [tf32, tf32, f32, f32, f32, col, row, row, row]
  - [tf32, tf32, f32, f32, f32, col, col, row, row]
  - [tf32, tf32, f32, f32, f32, row, row, col, col]
  - [tf32, tf32, f32, f32, f32, row, col, col, col]
  - [tf32, tf32, f32, f32, f32, col, row, col, col]
  - [tf32, tf32, f32, f32, f32, col, col, col, col]
- name: f64_f64_f64
  types:
  - [f64, f64, f64, f64, f64, row, row, row, row]
  - [f64, f64, f64, f64, f64, row, col, row, row]
  - [f64, f64, f64, f64, f64, col, row, row, row]
  - [f64, f64, f64, f64, f64, col, col, row, row]
  - [f64, f64, f64, f64, f64, row, row, col, col]
  - [f64, f64, f64, f64, f64, row, col, col, col]
  - [f64, f64, f64, f64, f64, col, row, col, col]
  - [f64, f64, f64, f64, f64, col, col, col, col]
- name: i8_i8_i32
  types:
  - [i8, i8, i32, i8, i8, row, row, row, row]
  - [i8, i8, i32, i8, i8, row, col, row, row]
  - [i8, i8, i32, i8, i8, col, row, row, row]
  - [i8, i8, i32, i8, i8, col, col, row, row]
  - [i8, i8, i32, i8, i8, row, row, col, col]
  - [i8, i8, i32, i8, i8, row, col, col, col]
  - [i8, i8, i32, i8, i8, col, row, col, col]
  - [i8, i8, i32, i8, i8, col, col, col, col]
- name: bf16_bf16_bf16
  types:
  - [bf16, bf16, bf16, bf16, bf16, row, row, row, row]
  - [bf16, bf16, bf16, bf16, bf16, row, col, row, row]
  - [bf16, bf16, bf16, bf16, bf16, col, row, row, row]
  - [bf16, bf16, bf16, bf16, bf16, col, col, row, row]
  - [bf16, bf16, bf16, bf16, bf16, row, row, col, col]
  - [bf16, bf16, bf16, bf16, bf16, row, col, col, col]
  - [bf16, bf16, bf16, bf16, bf16, col, row, col, col]
  - [bf16, bf16, bf16, bf16, bf16, col, col, col, col]
- name: bf16_bf16_f32
  types:
  - [bf16, bf16, f32, bf16, bf16, row, row, row, row]
  - [bf16, bf16, f32, bf16, bf16, row, col, row, row]
  - [bf16, bf16, f32, bf16, bf16, col, row, row, row]
  - [bf16, bf16, f32, bf16, bf16, col, col, row, row]
  - [bf16, bf16, f32, bf16, bf16, row, row, col, col]
  - [bf16, bf16, f32, bf16, bf16, row, col, col, col]
  - [bf16, bf16, f32, bf16, bf16, col, row, col, col]
  - [bf16, bf16, f32, bf16, bf16, col, col, col, col]
- name: f16_f16_f16
  types:
  - [f16, f16, f16, f16, f16, row, row, row, row]
  - [f16, f16, f16, f16, f16, row, col, row, row]
  - [f16, f16, f16, f16, f16, col, row, row, row]
  - [f16, f16, f16, f16, f16, col, col, row, row]
  - [f16, f16, f16, f16, f16, row, row, col, col]
  - [f16, f16, f16, f16, f16, row, col, col, col]
  - [f16, f16, f16, f16, f16, col, row, col, col]
  - [f16, f16, f16, f16, f16, col, col, col, col]
- name: f16_f16_f32
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
  - [f16, f16, f32, f16, f16, row, col, row, row]
  - [f16, f16, f32, f16, f16, col, row, row, row]
  - [f16, f16, f32, f16, f16, col, col, row, row]
  - [f16, f16, f32, f16, f16, row, row, col, col]
  - [f16, f16, f32, f16, f16, row, col, col, col]
  - [f16, f16, f32, f16, f16, col, row, col, col]
  - [f16, f16, f32, f16, f16, col, col, col, col]
