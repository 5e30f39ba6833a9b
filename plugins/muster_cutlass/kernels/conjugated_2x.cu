// A 2.x GEMM that conjugates a, b or both. DEFINITION is the C++ that CUTLASS's generator writes for `Emitted`.
#include "trace.h"

#include <cutlass/complex.h>

namespace types {
using cf64 = cutlass::complex<double>;
}

#include "types.h"

#include <cutlass/gemm/device/gemm_universal_base.h>
#include <cutlass/gemm/kernel/default_gemm_universal.h>

DEFINITION
struct NAME : Emitted_base {};
using Operator = cutlass::gemm::device::GemmUniversalBase<NAME>;

#define PARAMETERS                                                                                           \
  OPERAND(a), OPERAND(b), OPERAND(c), OPERAND(d), int m, int n, int k, int batch, Scalar alpha, Scalar beta, \
      void *workspace, cudaStream_t stream
#define NAMES \
  OPERAND_NAMES(a), OPERAND_NAMES(b), OPERAND_NAMES(c), OPERAND_NAMES(d), m, n, k, batch, alpha, beta, workspace, stream
#define LAUNCH(op) op.run(stream)

static Operator::Arguments arguments(PARAMETERS) {
  using Mode = cutlass::gemm::GemmUniversalMode;
  Operator::Arguments given(batch > 1 ? Mode::kBatched : Mode::kGemm, {m, n, k}, batch, {alpha, beta}, a, b, c, d,
                            stride_a, stride_b, stride_c, stride_d, ld_a, ld_b, ld_c, ld_d);
  return given.transposed_problem();
}

#include "exports.h"

using Element = NAME::ElementA;
static_assert(std::is_same_v<Element, NAME::ElementB>);

static __global__ void conjugate(const Element *plain, Element *conjugated, int64_t count) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    conjugated[i] = cutlass::conj(plain[i]);
}

extern "C" int cutlass_prepare(const Element *plain, Element *conjugated, int64_t count, cudaStream_t stream) {
  conjugate<<<256, 256, 0, stream>>>(plain, conjugated, count);
  return int(cudaGetLastError() == cudaSuccess ? cutlass::Status::kSuccess : cutlass::Status::kErrorInternal);
}
