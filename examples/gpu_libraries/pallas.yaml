muster: 1
name: pallas

# The kernels for Hopper in `jax.experimental.pallas.ops.gpu`. pallas_problems.yaml names their problems.
defaults: {op: gemm, target: sm_90a, a: "{T}:row", b: "{T}:row", out: "{T}:row", acc: f32}

instances:
  # Two warpgroups lie side by side along m (0) or n (1). A cluster's two blocks lie along the other axis.
  - name: "matmul_{T}_{rows}x{columns}_along{along}_cluster{cluster}"
    matrix:
      config:
        - {T: f16, rows: 128, columns: 128, along: 1, cluster: 0}
        - {T: bf16, rows: 128, columns: 64, along: 0, cluster: 1}
    requires: &whole_tiles [m % 256 == 0, n % 256 == 0, k % 64 == 0]
    launch:
      - {function: "pallas_calls:matmul", arrays: jax}

  - name: "matmul_add_{T}"
    matrix:
      config:
        - {T: bf16, rows: 128, columns: 64, along: 1, cluster: 0}
    ds: ["{T}:row"]
    epilogue: add
    numerics: {sum_dtype: "{T}"}
    requires: *whole_tiles
    launch:
      - {function: "pallas_calls:matmul_add", arrays: jax}

  - name: "ragged_dot_{T}_{rows}x{columns}_transposed{transposed}"
    matrix:
      config:
        - {T: f16, rows: 64, columns: 128, transposed: 0}
        - {T: bf16, rows: 128, columns: 64, transposed: 1}
    groups: {layout: contiguous}
    requires:
      - k % 64 == 0
      - n % (2 * columns) == 0
    launch:
      - {function: "pallas_calls:ragged_dot", arrays: jax}
