// A Hopper GEMM of CUTLASS's 3.x interface, with the template arguments that its generator would write.
#define CUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL 1
#include "trace.h"

#include "types.h"

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

// CUTLASS would look this function up again for each descriptor of each launch.
extern "C" __attribute__((visibility("hidden"))) CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address, const cuuint64_t *sizes,
    const cuuint64_t *strides, const cuuint32_t *box, const cuuint32_t *steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  static const auto encode = [] {
    void *found = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(found);
  }();
  if (!encode) return CUDA_ERROR_NOT_FOUND;
  return encode(map, type, rank, address, sizes, strides, box, steps, interleave, swizzle, promotion, fill);
}

template <int... sizes>
using Shape = cute::Shape<cute::Int<sizes>...>;
using Tile = Shape<TILE>;
using EpilogueTile = cutlass::epilogue::collective::EpilogueTileAuto;
using EpilogueSchedule = cutlass::EPILOGUE_SCHEDULE;

#ifdef FORMULA
#include "fusion.h"
#else
using Fusion = cutlass::epilogue::fusion::LinearCombination<types::D_TYPE, Compute, types::C_TYPE, Compute>;
#endif

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Shape<CLUSTER>, EpilogueTile, Accumulator, Compute,
    types::C_TYPE, types::D_LAYOUT, C_ALIGN, types::D_TYPE, types::D_LAYOUT, D_ALIGN, EpilogueSchedule,
    Fusion>::CollectiveOp;
using Stages =
    std::conditional_t<STAGES != 0, cutlass::gemm::collective::StageCount<STAGES>,
                       cutlass::gemm::collective::StageCountAutoCarveout<int(sizeof(Epilogue::SharedStorage))>>;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, types::A_TYPE, types::A_LAYOUT, A_ALIGN, types::B_TYPE,
    types::B_LAYOUT, B_ALIGN, Accumulator, Tile, Shape<CLUSTER>, Stages, cutlass::gemm::SCHEDULE>::CollectiveOp;
#ifdef STREAM_K
using Scheduler = cutlass::gemm::StreamKScheduler;
#else
using Scheduler = void;
#endif
using Base = cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue, Scheduler>;
struct NAME : Base {};
using Operator = cutlass::gemm::device::GemmUniversalAdapter<NAME>;

// `raster` is a RasterOrderOptions. `overlap` asks for a programmatic dependent launch.
#define PARAMETERS                                                                                         \
  OPERAND(a), OPERAND(b), OPERAND(c), OPERAND(d), int m, int n, int k, int batch, Scalar alpha, Scalar beta, \
      void *workspace, cudaStream_t stream, OPERAND(aux), int sm_count, int splits, int swizzle, int raster, \
      int overlap
#define NAMES                                                                                          \
  OPERAND_NAMES(a), OPERAND_NAMES(b), OPERAND_NAMES(c), OPERAND_NAMES(d), m, n, k, batch, alpha, beta, \
      workspace, stream, OPERAND_NAMES(aux), sm_count, splits, swizzle, raster, overlap
#define LAUNCH(op) op.run(stream, nullptr, overlap != 0)

// Of a stride's first two modes, one is the constant 1 and the other is the leading dimension.
template <class Stride>
static void set(Stride &stride, int64_t ld, int64_t between_batches) {
  cute::get<cute::is_static_v<cute::tuple_element_t<0, Stride>> ? 1 : 0>(stride) = ld;
  cute::get<2>(stride) = between_batches;
}

template <class Element>
static void set(Element *&pointer, void *address) {
  pointer = static_cast<Element *>(address);
}

static Operator::Arguments arguments(PARAMETERS) {
  Operator::Arguments given{cutlass::gemm::GemmUniversalMode::kGemm, {m, n, k, batch}, {}, {}};
  set(given.mainloop.ptr_A, a), set(given.mainloop.dA, ld_a, stride_a);
  set(given.mainloop.ptr_B, b), set(given.mainloop.dB, ld_b, stride_b);
  set(given.epilogue.ptr_C, c), set(given.epilogue.dC, ld_c, stride_c);
  set(given.epilogue.ptr_D, d), set(given.epilogue.dD, ld_d, stride_d);
#ifndef FORMULA
  given.epilogue.thread.alpha = Compute(alpha);
  given.epilogue.thread.beta = Compute(beta);
#elif SOURCES == 2
  set(given.epilogue.thread.op_2.ptr_aux, aux), set(given.epilogue.thread.op_2.dAux, ld_aux, stride_aux);
#endif
  given.hw_info.sm_count = sm_count;
  given.scheduler.max_swizzle_size = swizzle;
  given.scheduler.raster_order = decltype(given.scheduler.raster_order)(raster);
#ifdef STREAM_K
  given.scheduler.splits = splits;
#endif
  return given;
}

#include "exports.h"
