# The tuples and sizes of Composable Kernel's test/gemm_add.
# A tuple is the dtypes of a, b, acc, each d and out, then the layouts of a, b, each d and out.
muster: 1
split: none
sizes: [[16, 32, 64], [512, 2048, 4096], [2048, 1024, 16]]
alpha: 1
beta: 1
tests:
- name: test_gemm_add_xdl
  epilogue: add
  types:
  - [f16, i8, f32, f16, f16, row, row, row, row]
  - [bf16, i8, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_wmma
  epilogue: add
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
  - [bf16, bf16, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_relu_xdl
  epilogue: add_relu
  types:
  - [f16, i8, f32, f16, f16, row, row, row, row]
  - [bf16, i8, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_relu_wmma
  epilogue: add_relu
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
  - [bf16, bf16, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_silu_xdl
  epilogue: add_silu
  types:
  - [f16, i8, f32, f16, f16, row, row, row, row]
  - [bf16, i8, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_silu_wmma
  epilogue: add_silu
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
  - [bf16, bf16, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_fastgelu_xdl
  epilogue: add_fastgelu
  types:
  - [f16, i8, f32, f16, f16, row, row, row, row]
  - [bf16, i8, f32, bf16, bf16, row, row, row, row]
- name: test_gemm_add_fastgelu_wmma
  epilogue: add_fastgelu
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
  - [f16, f16, f32, f16, f16, row, col, row, row]
  - [f16, f16, f32, f16, f16, col, row, row, row]
  - [f16, f16, f32, f16, f16, col, col, row, row]
- name: test_gemm_fastgelu_wmma
  epilogue: fastgelu
  types:
  - [f16, f16, f32, f16, row, row, row]
  - [f16, f16, f32, f16, row, col, row]
  - [f16, f16, f32, f16, col, row, row]
  - [f16, f16, f32, f16, col, col, row]
- name: test_gemm_add_add_fastgelu_wmma
  epilogue: add_add_fastgelu
  types:
  - [f16, f16, f32, f16, f16, f16, row, row, row, row, row]
  - [f16, f16, f32, f16, f16, f16, row, col, row, row, row]
  - [f16, f16, f32, f16, f16, f16, col, row, row, row, row]
  - [f16, f16, f32, f16, f16, f16, col, col, row, row, row]
- name: test_gemm_multiply_multiply_wmma
  epilogue: multiply_multiply
  types:
  - [e4m3, e4m3, f32, f32, f32, f16, row, col, row, col, row]
  - [e4m3, e4m3, f32, f32, f32, bf16, row, col, row, col, row]
  - [i8, i8, i32, f16, f16, f16, row, col, row, col, row]
  - [i8, i8, i32, f32, f32, bf16, row, col, row, col, row]
- name: test_gemm_add_multiply_wmma
  epilogue: add_multiply
  types:
  - [f16, f16, f32, f16, f16, f16, row, row, row, row, row]
  - [f16, f16, f32, f16, f16, f16, row, col, row, row, row]
  - [f16, f16, f32, f16, f16, f16, col, row, row, row, row]
  - [f16, f16, f32, f16, f16, f16, col, col, row, row, row]
- name: test_gemm_multiply_add_wmma
  epilogue: multiply_add
  sizes: [[16, 32, 64], [2048, 1024, 256]]
  types:
  - [f16, e4m3, f32, f32, f32, f16, row, row, row, row, row]
  - [f16, e4m3, f32, f32, f32, f16, row, col, row, row, row]
  - [f16, f16, f32, f16, f16, f16, row, row, row, row, row]
  - [f16, f16, f32, f16, f16, f16, row, col, row, row, row]
- name: test_gemm_bilinear_wmma
  epilogue: bilinear
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
  - [f16, f16, f32, f16, f16, row, col, row, row]
  - [f16, f16, f32, f16, f16, col, row, row, row]
  - [f16, f16, f32, f16, f16, col, col, row, row]
  - [i8, i8, i32, i8, i8, row, row, row, row]
  - [i8, i8, i32, i8, i8, row, col, row, row]
  - [i8, i8, i32, i8, i8, col, row, row, row]
  - [i8, i8, i32, i8, i8, col, col, row, row]
