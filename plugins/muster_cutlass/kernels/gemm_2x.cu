// A GEMM of CUTLASS's 2.x interface, with the template arguments that its generator would write.
#include "trace.h"

#include "types.h"

#include <cutlass/epilogue/thread/linear_combination_clamp.h>
#include <cutlass/epilogue/thread/linear_combination_relu.h>
#include <cutlass/epilogue/thread/linear_combination_silu.h>
#include <cutlass/gemm/device/gemm_universal_base.h>
#include <cutlass/gemm/kernel/default_gemm_universal.h>

template <class Layout>
using Transposed = typename cutlass::layout::LayoutTranspose<Layout>::type;
using cutlass::gemm::GemmShape;

// These kernels write rows, so a column-major product is computed as its transpose.
using Base = cutlass::gemm::kernel::DefaultGemmUniversal<
    types::B_TYPE, Transposed<types::B_LAYOUT>, cutlass::ComplexTransform::kNone, B_ALIGN,
    types::A_TYPE, Transposed<types::A_LAYOUT>, cutlass::ComplexTransform::kNone, A_ALIGN,
    types::D_TYPE, Transposed<types::D_LAYOUT>, Accumulator, cutlass::arch::OPCODE, cutlass::arch::ARCH,
    GemmShape<TILE>, GemmShape<WARP>, GemmShape<INSTRUCTION>,
    cutlass::epilogue::thread::FUNCTOR<types::D_TYPE, D_ALIGN, Accumulator, Compute>,
    cutlass::gemm::threadblock::SWIZZLE, STAGES, cutlass::arch::MATH>::GemmKernel;
struct NAME : Base {};
using Operator = cutlass::gemm::device::GemmUniversalBase<NAME>;

// `mode` is a GemmUniversalMode, which says whether `count` counts batches or slices of k.
#define PARAMETERS                                                                                     \
  OPERAND(a), OPERAND(b), OPERAND(c), OPERAND(d), int m, int n, int k, int count, Scalar alpha, Scalar beta, \
      void *workspace, cudaStream_t stream, int mode
#define NAMES                                                                                          \
  OPERAND_NAMES(a), OPERAND_NAMES(b), OPERAND_NAMES(c), OPERAND_NAMES(d), m, n, k, count, alpha, beta, \
      workspace, stream, mode
#define LAUNCH(op) op.run(stream)

static Operator::Arguments arguments(PARAMETERS) {
  Operator::Arguments given(cutlass::gemm::GemmUniversalMode(mode), {m, n, k}, count,
                            {Compute(alpha), Compute(beta)}, a, b, c, d, stride_a, stride_b, stride_c, stride_d,
                            ld_a, ld_b, ld_c, ld_d);
  return given.transposed_problem();
}

#include "exports.h"
