// A grouped GEMM of CUTLASS's 2.x interface. DEFINITION is the C++ that its generator writes for `Emitted`.
#include "trace.h"

#include "types.h"

#include <cutlass/gemm/device/gemm_grouped.h>
#include <cutlass/gemm/kernel/default_gemm_grouped.h>

#include "grouped.h"

DEFINITION
struct NAME : Emitted_base {};

struct Arrays {
  using Gemm = cutlass::gemm::device::GemmGrouped<NAME>;
  using Shape = cutlass::gemm::GemmCoord;

  Gemm::Arguments arrays;

  explicit Arrays(Arena &arena) {
    arrays.problem_sizes = arena;
    arrays.ptr_A = arena, arrays.lda = arena, arrays.ptr_B = arena, arrays.ldb = arena;
    arrays.ptr_C = arena, arrays.ldc = arena, arrays.ptr_D = arena, arrays.ldd = arena;
  }

  __device__ void fill(const Call &call, int group, int m, int n) const {
    arrays.problem_sizes[group] = Shape{m, n, call.k};
    point(arrays.ptr_A[group], call.a, call.groups, group), arrays.lda[group] = call.a.ld;
    point(arrays.ptr_B[group], call.b, call.groups, group), arrays.ldb[group] = call.b.ld;
    point(arrays.ptr_C[group], call.c, call.groups, group), arrays.ldc[group] = call.c.ld;
    point(arrays.ptr_D[group], call.d, call.groups, group), arrays.ldd[group] = call.d.ld;
  }

  Gemm::Arguments arguments(const Call &call, Shape *on_host) const {
    Gemm::Arguments given = arrays;
    given.problem_count = call.groups.count;
    given.host_problem_sizes = on_host;
    given.threadblock_count = on_host ? 1 : Gemm::sufficient();  // can_implement needs no device.
    given.output_op = {Compute(call.alpha), Compute(call.beta)};
    return given;
  }
};

using Operator = Grouped<Arrays>;
#include "exports.h"
