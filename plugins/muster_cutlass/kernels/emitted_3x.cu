// A GEMM of CUTLASS's 3.x interface. DEFINITION is the C++ that its generator writes for a kernel `Emitted`.
#include "trace.h"

#include "types.h"

#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

DEFINITION
struct NAME : Emitted_base {};
using Operator = cutlass::gemm::device::GemmUniversalAdapter<NAME>;

#define PARAMETERS                                                                                         \
  OPERAND(a), OPERAND(b), OPERAND(c), OPERAND(d), int m, int n, int k, int batch, Scalar alpha, Scalar beta, \
      void *workspace, cudaStream_t stream, int sm_count, int splits, void *first, void *second
#define NAMES                                                                                          \
  OPERAND_NAMES(a), OPERAND_NAMES(b), OPERAND_NAMES(c), OPERAND_NAMES(d), m, n, k, batch, alpha, beta, \
      workspace, stream, sm_count, splits, first, second
#define LAUNCH(op) op.run(stream)

// Converts to a pointer of whatever type a kernel's argument has.
struct Address {
  void *value;

  template <class Element>
  operator Element *() const {
    return static_cast<Element *>(value);
  }
};

template <class Stride>
static void set(Stride &stride, int64_t ld, int64_t between_batches) {
  stride = cute::make_int_tuple_from<Stride>(ld, between_batches);
}

static Operator::Arguments arguments(PARAMETERS) {
  Operator::Arguments given{cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, batch}, {}, {}};
  auto &mainloop = given.mainloop;
  mainloop.ptr_A = Address{a}, set(mainloop.dA, ld_a, stride_a);
  mainloop.ptr_B = Address{b}, set(mainloop.dB, ld_b, stride_b);
  given.epilogue.ptr_C = Address{c}, set(given.epilogue.dC, ld_c, stride_c);
  given.epilogue.ptr_D = Address{d}, set(given.epilogue.dD, ld_d, stride_d);
  given.epilogue.thread.alpha = Compute(alpha);
  given.epilogue.thread.beta = Compute(beta);
  given.hw_info.sm_count = sm_count;
#ifdef STREAM_K
  given.scheduler.splits = splits;
#endif
#ifdef DYNAMIC_CLUSTER
  given.hw_info.cluster_shape = given.hw_info.cluster_shape_fallback = dim3(2, 1, 1);
#endif
  return given;
}

#include "exports.h"
