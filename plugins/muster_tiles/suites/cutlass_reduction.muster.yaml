# The six reductions of CUTLASS's library (tools/library/src/reduction). It names no sizes: its profiler runs
# them only after a parallel split-K GEMM. So the cases are derived.
# A tuple is the dtypes of the workspace, acc, d0 and out, then the layouts of the workspace, d0 and out.
muster: 1
op: reduce
name: reduce_add_linear_combination
epilogue: linear_combination
types:
- [f16, f16, f16, f16, row, row, row]
- [f32, f32, f16, f16, row, row, row]
- [f32, f32, bf16, bf16, row, row, row]
- [f32, f32, f32, f32, row, row, row]
- [f64, f64, f64, f64, row, row, row]
- [cf32, cf32, cf32, cf32, row, row, row]
