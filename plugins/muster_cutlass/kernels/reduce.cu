// The reduction of CUTLASS's library, which sums the partitions of a parallel split-K.
#include "trace.h"

#include "types.h"

#include <cutlass/epilogue/thread/linear_combination.h>
#include <cutlass/reduction/device/reduce_split_k.h>
#include <cutlass/reduction/thread/reduction_operators.h>

using Partial = types::A_TYPE;
using Output = types::D_TYPE;
constexpr int kVector = 128 / cutlass::sizeof_bits<Partial>::value;
using Operator = cutlass::reduction::device::ReduceSplitK<cutlass::reduction::kernel::ReduceSplitK<
    cutlass::MatrixShape<4, 32 * kVector>,
    cutlass::epilogue::thread::LinearCombination<Output, kVector, Accumulator, Compute>,
    cutlass::reduction::thread::ReduceAdd<Accumulator, Partial, kVector>>>;

#define PARAMETERS                                                                                       \
  OPERAND(a), void *c, int64_t ld_c, void *d, int64_t ld_d, int m, int n, int k, Scalar alpha, Scalar beta, \
      void *workspace, cudaStream_t stream
#define NAMES OPERAND_NAMES(a), c, ld_c, d, ld_d, m, n, k, alpha, beta, workspace, stream
#define LAUNCH(op) op.run(stream)

static Operator::Arguments arguments(PARAMETERS) {
  return {{m, n},
          k,
          size_t(stride_a),
          {static_cast<Partial *>(a), types::row(ld_a)},
          {static_cast<Output *>(d), types::row(ld_d)},
          {static_cast<Output *>(c), types::row(ld_c)},
          {Compute(alpha), Compute(beta)}};
}

#include "exports.h"
