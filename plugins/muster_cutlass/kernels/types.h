// Muster's names for CUTLASS's element types and layouts.
#pragma once

#include <type_traits>

#include <cutlass/complex.h>
#include <cutlass/layout/matrix.h>
#include <cutlass/numeric_types.h>

namespace types {
using f64 = double;
using f32 = float;
using tf32 = cutlass::tfloat32_t;
using f16 = cutlass::half_t;
using bf16 = cutlass::bfloat16_t;
using e4m3 = cutlass::float_e4m3_t;
using e5m2 = cutlass::float_e5m2_t;
using i32 = int32_t;
using i8 = int8_t;
using i4 = cutlass::int4b_t;
using cf32 = cutlass::complex<float>;
using none = void;
using row = cutlass::layout::RowMajor;
using col = cutlass::layout::ColumnMajor;
}  // namespace types

using Accumulator = types::ACC_TYPE;
using Compute = types::COMPUTE_TYPE;
// How alpha and beta arrive: C has no 16-bit parameters.
using Scalar = std::conditional_t<sizeof(Compute) == 2, float, Compute>;

#define OPERAND(name) void *name, int64_t ld_##name, int64_t stride_##name
#define OPERAND_NAMES(name) name, ld_##name, stride_##name
