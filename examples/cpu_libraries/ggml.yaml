muster: 1
name: ggml

# `ggml_mul_mat` on the CPU. a holds the activations and b the weights. ggml first converts a to b's dtype.
instances:
  - name: "mul_mat_{A}_{B}"
    matrix:
      types:
        - {A: f32, B: f32, a_type: F32, b_type: F32}
        - {A: f16, B: f16, a_type: F16, b_type: F16}
        - {A: bf16, B: bf16, a_type: BF16, b_type: BF16}
        - {A: f32, B: f16, a_type: F32, b_type: F16}
        - {A: f32, B: bf16, a_type: F32, b_type: BF16}
    op: gemm
    target: host
    a: "{A}:row"
    b: "{B}:col"
    out: f32:row
    acc: f32
    align: 2
    numerics: {operand_dtype: "{B}"}
    launch:
      - library:
          source: ggml.cpp
          defines: {A_TYPE: "GGML_TYPE_{a_type}", B_TYPE: "GGML_TYPE_{b_type}"}
          libraries: [ggml-cpu, ggml-base]
        symbol: mul_mat
        args: [i64 batch, i64 m, i64 n, i64 k, ptr a, i64 ld_a, i64 stride_a, ptr b, i64 ld_b, i64 stride_b, ptr out]
