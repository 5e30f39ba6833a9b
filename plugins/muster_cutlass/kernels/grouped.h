// The library step of a grouped GEMM: a small kernel fills CUTLASS's arrays in the workspace, from Muster's tables,
// and the GEMM follows it on the stream. The host never reads the groups' sizes.
#pragma once

#include "group_arrays.h"

// m, n, a and b are the kernel's own. If `is_swapped`, the groups divide its n, and otherwise its m.
struct Call {
  Operand a, b, c, d, scale_a, scale_b;
  Groups groups;
  int m, n, k, is_swapped;
  Scalar alpha, beta;
  int sm_count;
};

#define GROUPED(name) char *name, int64_t ld_##name, int64_t name##_per_row, int64_t name##_per_group
#define GROUPED_NAMES(name) name, ld_##name, name##_per_row, name##_per_group
#define GROUPS const int *starts, const int *sizes, int groups, int multiple
#define PARAMETERS                                                                                             \
  GROUPED(a), GROUPED(b), GROUPED(c), GROUPED(d), GROUPED(scale_a), GROUPED(scale_b), GROUPS, int m, int n, int k, \
      int is_swapped, Scalar alpha, Scalar beta, int sm_count, void *workspace, cudaStream_t stream
#define NAMES                                                                                                  \
  GROUPED_NAMES(a), GROUPED_NAMES(b), GROUPED_NAMES(c), GROUPED_NAMES(d), GROUPED_NAMES(scale_a),              \
      GROUPED_NAMES(scale_b), starts, sizes, groups, multiple, m, n, k, is_swapped, alpha, beta, sm_count, workspace, \
      stream
#define LAUNCH(op) op.run(stream)

static Call arguments(PARAMETERS) {
  return {{GROUPED_NAMES(a)}, {GROUPED_NAMES(b)}, {GROUPED_NAMES(c)}, {GROUPED_NAMES(d)}, {GROUPED_NAMES(scale_a)},
          {GROUPED_NAMES(scale_b)}, {starts, sizes, groups, multiple}, m, n, k, is_swapped, alpha, beta, sm_count};
}

// Hands out the workspace, an array at a time.
struct Arena {
  static constexpr uintptr_t kAlign = 256;
  uintptr_t next;
  int groups;

  // Converts to a pointer of whatever type a kernel's argument has.
  template <class Entry>
  operator Entry *() {
    Entry *array = reinterpret_cast<Entry *>(next);
    next += (groups * sizeof(Entry) + kAlign - 1) / kAlign * kAlign;
    return array;
  }
};

template <class Element>
__device__ void point(Element *&pointer, const Operand &operand, const Groups &groups, int group) {
  pointer = static_cast<Element *>(operand.of(group, groups.starts[group]));
}

template <class Arrays>
__global__ void fill_arrays(Arrays arrays, Call call) {
  int group = blockIdx.x * blockDim.x + threadIdx.x;
  if (group >= call.groups.count) return;
  int rows = call.groups.rows(group);
  arrays.fill(call, group, call.is_swapped ? call.m : rows, call.is_swapped ? rows : call.n);
}

// `Arrays` are made from an Arena. They `fill` a group's entries, and give their `Gemm` its `arguments`.
template <class Arrays>
struct Grouped {
  using Gemm = typename Arrays::Gemm;
  Gemm gemm;

  // Asks about one group of all the rows. A group's size is then acceptable too, once it is rounded.
  static cutlass::Status can_implement(const Call &call) {
    Arena arena{Arena::kAlign, 1};  // The epilogue takes a null array to mean that there is no c.
    typename Arrays::Shape whole{call.m, call.n, call.k};
    Call one = call;
    one.groups.count = 1;
    return Gemm::can_implement(Arrays(arena).arguments(one, &whole));
  }

  static size_t get_workspace_size(const Call &call) {
    Arena arena{0, call.groups.count};
    Arrays arrays(arena);
    return arena.next + Gemm::get_workspace_size(arrays.arguments(call, nullptr));
  }

  cutlass::Status initialize(const Call &call, void *workspace, cudaStream_t stream) {
    Arena arena{reinterpret_cast<uintptr_t>(workspace), call.groups.count};
    Arrays arrays(arena);
    fill_arrays<<<(call.groups.count + 127) / 128, 128, 0, stream>>>(arrays, call);
    if (cudaGetLastError() != cudaSuccess) return cutlass::Status::kErrorInternal;
    return gemm.initialize(arrays.arguments(call, nullptr), reinterpret_cast<void *>(arena.next), stream);
  }

  cutlass::Status run(cudaStream_t stream) { return gemm.run(stream); }
};
