// A grouped GEMM for Hopper. DEFINITION is the C++ that CUTLASS's generator writes for a kernel `Emitted`.
#include "trace.h"

#include "types.h"

#include <cute/tensor.hpp>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/group_array_problem_shape.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "grouped.h"

DEFINITION
struct NAME : Emitted_base {};
using Mainloop = NAME::CollectiveMainloop;

template <class Stride>
__device__ void set(Stride &stride, const Operand &operand) {
  stride = cute::make_int_tuple_from<Stride>(operand.ld);
}

struct Arrays {
  using Gemm = cutlass::gemm::device::GemmUniversalAdapter<NAME>;
  using Shape = NAME::ProblemShape::UnderlyingProblemShape;

  Shape *shapes;
  Mainloop::Arguments mainloop{};
  NAME::CollectiveEpilogue::Arguments epilogue{};

  explicit Arrays(Arena &arena) : shapes(arena) {
    mainloop.ptr_A = arena, mainloop.dA = arena, mainloop.ptr_B = arena, mainloop.dB = arena;
    epilogue.ptr_C = arena, epilogue.dC = arena, epilogue.ptr_D = arena, epilogue.dD = arena;
#ifdef SCALE_CONFIG
    mainloop.ptr_SFA = arena, mainloop.layout_SFA = arena, mainloop.ptr_SFB = arena, mainloop.layout_SFB = arena;
#endif
  }

  __device__ void fill(const Call &call, int group, int m, int n) const {
    shapes[group] = Shape{m, n, call.k};
    point(mainloop.ptr_A[group], call.a, call.groups, group), set(mainloop.dA[group], call.a);
    point(mainloop.ptr_B[group], call.b, call.groups, group), set(mainloop.dB[group], call.b);
    point(epilogue.ptr_C[group], call.c, call.groups, group), set(epilogue.dC[group], call.c);
    point(epilogue.ptr_D[group], call.d, call.groups, group), set(epilogue.dD[group], call.d);
#ifdef SCALE_CONFIG
    // A row of a's scales is for a block of rows, so `per_row` counts those.
    int top = call.groups.starts[group] / Mainloop::ScaleGranularityM;
    mainloop.ptr_SFA[group] = static_cast<float *>(call.scale_a.of(group, top));
    point(mainloop.ptr_SFB[group], call.scale_b, call.groups, group);
    auto shape = cute::make_shape(m, n, call.k, 1);
    mainloop.layout_SFA[group] = Mainloop::SCALE_CONFIG::tile_atom_to_shape_SFA(shape);
    mainloop.layout_SFB[group] = Mainloop::SCALE_CONFIG::tile_atom_to_shape_SFB(shape);
#endif
  }

  Gemm::Arguments arguments(const Call &call, Shape *on_host) const {
    Gemm::Arguments given{
        cutlass::gemm::GemmUniversalMode::kGrouped, {call.groups.count, shapes, on_host}, mainloop, epilogue};
    given.epilogue.thread.alpha = Compute(call.alpha);
    given.epilogue.thread.beta = Compute(call.beta);
    given.hw_info.sm_count = call.sm_count;
    return given;
  }
};

using Operator = Grouped<Arrays>;
#include "exports.h"

#ifdef SCALE_CONFIG
static_assert(Mainloop::MMajorSFA && Mainloop::NMajorSFB, "The contract's scales have other layouts");

static __global__ void pack_scales(RowScales scales, float *packed, Groups groups) {
  scales.pack(packed, groups, blockIdx.x, threadIdx.x, blockDim.x);
}

// The mainloop works out the strides of a group's scales from its size, whatever `layout_SFA` says.
extern "C" int cutlass_prepare(const float *scale_a, int rows, int columns, float *packed, GROUPS,
                               cudaStream_t stream) {
  RowScales scales{scale_a, Mainloop::ScaleGranularityM, rows, columns};
  pack_scales<<<groups, 256, 0, stream>>>(scales, packed, {starts, sizes, groups, multiple});
  return int(cudaGetLastError() == cudaSuccess ? cutlass::Status::kSuccess : cutlass::Status::kErrorInternal);
}
#endif
