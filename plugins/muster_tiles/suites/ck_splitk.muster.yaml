# The tuples and sizes of Composable Kernel's example/35_splitK_gemm.
# A tuple is the dtypes of a, b, acc, each d and out, then the layouts of a, b, each d and out.
muster: 1
tests:
- name: example_splitK_gemm_xdl_fp32
  <<: &atomic {split: atomic, sizes: [[3840, 4096, 4096]], split_k: 4}
  types:
  - [f32, f32, f32, f32, row, col, row]
- name: example_splitK_gemm_xdl_fp16  # example_splitK_gemm_xdl_lds_direct_load_fp16 has the same tuple.
  <<: *atomic
  types:
  - [f16, f16, f32, f16, row, col, row]
- name: example_splitK_gemm_xdl_fp16_fp8
  <<: *atomic
  types:
  - [f16, e4m3fnuz, f32, f16, row, col, row]
- name: example_splitK_gemm_xdl_bf16
  <<: *atomic
  types:
  - [bf16, bf16, f32, f32, row, col, row]
- name: example_splitK_gemm_xdl_int8
  <<: *atomic
  types:
  - [i8, i8, i32, i32, row, col, row]
- name: example_splitK_gemm_xdl_int4
  <<: *atomic
  types:
  - [i4, i4, i32, i32, row, col, row]
- name: example_gemm_xdl_splitk_reduce_multi_d_fp16
  <<: &workspace {split: workspace, sizes: [[256, 1024, 512]], split_k: 2}
  epilogue: add
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
- name: example_gemm_xdl_splitk_reduce_multi_d_bf16
  <<: *workspace
  epilogue: add
  types:
  - [bf16, bf16, f32, bf16, bf16, row, row, row, row]
- name: example_gemm_xdl_splitk_reduce_bf16A_i8B
  <<: *workspace
  types:
  - [bf16, i8, f32, bf16, row, row, row]
- name: example_gemm_xdl_splitk_reduce_bfp16
  <<: *workspace
  types:
  - [bf16, bf16, f32, bf16, row, row, row]
- name: example_gemm_wmma_splitk_reduce_bf16
  <<: *workspace
  types:
  - [bf16, bf16, f32, bf16, row, row, row]
- name: example_gemm_wmma_splitk_reduce_bf16A_i8B
  <<: *workspace
  types:
  - [bf16, i8, f32, bf16, row, row, row]
- name: example_gemm_wmma_splitk_reduce_multi_d_bf16
  <<: *workspace
  epilogue: add
  types:
  - [bf16, bf16, f32, bf16, bf16, row, row, row, row]
- name: example_gemm_wmma_splitk_reduce_multi_d_fp16
  <<: *workspace
  epilogue: add
  types:
  - [f16, f16, f32, f16, f16, row, row, row, row]
