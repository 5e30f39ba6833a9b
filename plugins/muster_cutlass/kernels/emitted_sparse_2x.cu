// A sparse GEMM of CUTLASS's 2.x interface. DEFINITION is the C++ that its generator writes for `Emitted`.
#include "trace.h"

#include "types.h"

#include <cutlass/epilogue/thread/linear_combination_clamp.h>
#include <cutlass/gemm/device/gemm_sparse.h>

#include "compress_2x.h"

DEFINITION
using Operator = Operation_Emitted;

#define PARAMETERS                                                                                          \
  void *compressed, void *metadata, void *b, int64_t ld_b, void *c, int64_t ld_c, void *d, int64_t ld_d, int m, \
      int n, int k, Scalar alpha, Scalar beta, void *workspace, cudaStream_t stream
#define NAMES compressed, metadata, b, ld_b, c, ld_c, d, ld_d, m, n, k, alpha, beta, workspace, stream
#define LAUNCH(op) op.run(stream)

static Operator::Arguments arguments(PARAMETERS) {
  int words = k / Operator::kSparse / Operator::kElementsPerElementE;
  return {{m, n, k},
          {static_cast<Operator::ElementA *>(compressed), Operator::LayoutA::packed({m, k / 2})},
          {static_cast<Operator::ElementB *>(b), Operator::LayoutB(ld_b)},
          {static_cast<Operator::ElementC *>(c), Operator::LayoutC(ld_c)},
          {static_cast<Operator::ElementC *>(d), Operator::LayoutC(ld_d)},
          {static_cast<Operator::ElementE *>(metadata), Operator::LayoutE::packed({m, words})},
          {Compute(alpha), Compute(beta)}};
}

#include "exports.h"

using Job = Compression<Operator::ElementA>;
static_assert(std::is_same_v<Job::Word, Operator::ElementE> &&
              Job::kElements == Operator::kSparse * Operator::kElementsPerElementE &&
              std::is_same_v<Operator::LayoutE, cutlass::layout::ColumnMajorInterleaved<2>>);

static __global__ void compress(Job job, int64_t words) {
  for (int64_t i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x)
    job.compress(i % job.rows, i / job.rows);
}

extern "C" int cutlass_prepare(Job::Unit *a, int64_t ld_a, Job::Unit *compressed, Job::Word *metadata, int m, int k,
                               cudaStream_t stream) {
  constexpr int kInUnit = Job::kBits == 4 ? 2 : 1;
  Job job = std::is_same_v<Operator::LayoutA, types::row>
                ? Job{{a, ld_a / kInUnit, 1}, {compressed, k / 2 / kInUnit, 1}, metadata, m}
                : Job{{a, 1, ld_a}, {compressed, 1, m}, metadata, m};
  compress<<<256, 256, 0, stream>>>(job, int64_t(m) * (k / Job::kElements));
  return int(cudaGetLastError() == cudaSuccess ? cutlass::Status::kSuccess : cutlass::Status::kErrorInternal);
}
