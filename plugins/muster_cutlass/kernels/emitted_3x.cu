// A GEMM of CUTLASS's 3.x interface. DEFINITION is the C++ that its generator writes for a kernel `Emitted`.
#include "trace.h"

#include "types.h"

// sm120's fp4 instructions do not compile unless this comes first.
#include <cute/tensor.hpp>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>
#if defined(SHUFFLED) || defined(TABLES)
#include <cutlass/util/mixed_dtype_utils.hpp>
#endif

DEFINITION
struct NAME : Emitted_base {};
using Operator = cutlass::gemm::device::GemmUniversalAdapter<NAME>;
using Mainloop = NAME::CollectiveMainloop;

// `first` and `second` are a's scales and offsets, a's and b's scales, or a sparse a's metadata.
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
  mainloop.ptr_A = Address{a};
#if defined(SPARSE_MULTIPLES)
  mainloop.layout_a = Mainloop::SparseConfig::fill_layoutA(given.problem_shape);
  mainloop.layout_e = Mainloop::SparseConfig::fill_layoutE(given.problem_shape);
  mainloop.ptr_E = Address{first};
#elif defined(SHUFFLED)
  mainloop.dA = cute::tile_to_shape(Emitted_LayoutAtomQuant{}, cute::make_shape(m, k, batch));
#else
  set(mainloop.dA, ld_a, stride_a);
#endif
  mainloop.ptr_B = Address{b}, set(mainloop.dB, ld_b, stride_b);
#if defined(GROUP_SIZE)
  mainloop.ptr_S = Address{first}, mainloop.ptr_Z = Address{second};
  mainloop.group_size = GROUP_SIZE;
  set(mainloop.dS, m, int64_t(m) * cutlass::ceil_div(k, GROUP_SIZE));
#elif defined(SCALE_CONFIG)
  mainloop.ptr_SFA = Address{first}, mainloop.ptr_SFB = Address{second};
  mainloop.layout_SFA = Mainloop::SCALE_CONFIG::tile_atom_to_shape_SFA(given.problem_shape);
  mainloop.layout_SFB = Mainloop::SCALE_CONFIG::tile_atom_to_shape_SFB(given.problem_shape);
#endif
#ifdef SCALE_VECTOR
  static_assert(Mainloop::SCALE_CONFIG::SFVecSize == SCALE_VECTOR, "The contract has another block");
#endif
#ifdef RUNTIME_A
  mainloop.runtime_data_type_a = decltype(mainloop.runtime_data_type_a)::RUNTIME_A;
  mainloop.runtime_data_type_b = decltype(mainloop.runtime_data_type_b)::RUNTIME_B;
#endif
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
#include "prepare_3x.h"
