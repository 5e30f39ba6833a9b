// A 2.x GEMM with a dtype that types.h lacks. That file is part of released ids, so it cannot gain any.
#include "trace.h"

#include <cutlass/complex.h>
#include <cutlass/numeric_types.h>

namespace types {
using u8 = uint8_t;
using u4 = cutlass::uint4b_t;
using cf64 = cutlass::complex<double>;
}  // namespace types

#include "gemm_2x.cu"
