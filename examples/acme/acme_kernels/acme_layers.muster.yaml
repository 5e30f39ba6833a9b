# Run with `muster sweep --suite acme_layers`, or by pytest.
muster: 1
plugins: [acme]
op: gemm
epilogue: relu(alpha * acc + d0)
types:
  # a, b, acc, d0, out; then the layouts of a, b, d0, out
  - (f32, f32, f32, f32, f32, row, col, per_col, row)
sizes:
  - [1, 256, 768]
  - [197, 192, 64]
