// AMD GPUs, through clang's builtins alone.
#pragma once
#include "types.h"

namespace tiles {

// N values in adjacent registers, as the matrix builtins take them.
template <class T, int N> using Registers = T __attribute__((ext_vector_type(N)));

namespace device {

#if defined(__GFX9__)
constexpr int LANES = 64;
#else
constexpr int LANES = 32;
#endif
// A direct load fills LDS without gaps, and rocWMMA's largest block leaves no room for any.
constexpr int SKEW_BYTES = 0;
constexpr int DIRECT_BYTES = 4;

DEVICE void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// CDNA only. The wave names one address in LDS, and each lane's word lands `lane` words after it.
template <class T> DEVICE void copy_direct(T* to, const void* from, int lane) {
  using Global = __attribute__((address_space(1))) u32;
  using Local = __attribute__((address_space(3))) u32;
  __builtin_amdgcn_global_load_lds((Global*)from, (Local*)to - lane, DIRECT_BYTES, 0, 0);
}

DEVICE void commit_copies() {}

// The counter counts loads, not groups, and an edge tile issues fewer. So wait for them all: vmcnt(0).
template <int PENDING> DEVICE void await_copies() { __builtin_amdgcn_s_waitcnt(0x0f70); }

DEVICE f32 to_f32(f16 x) { return bit_cast<_Float16>(x); }
DEVICE f16 to_f16(f32 x) { return bit_cast<f16>(_Float16(x)); }
DEVICE i64 to_i64(f32 x) { return i64(__builtin_rintf(x)); }
DEVICE f32 exp(f32 x) { return __builtin_expf(x); }

template <class T> DEVICE void atomic_add(T* to, T x) {
  __hip_atomic_fetch_add(to, x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}

DEVICE void atomic_add(f16* to, f16 x) { atomic_add(reinterpret_cast<_Float16*>(to), bit_cast<_Float16>(x)); }

}  // namespace device
}  // namespace tiles

#define KERNEL(symbol, Algorithm)                                                                           \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(Algorithm::THREADS, Algorithm::THREADS)))   \
  void symbol(Algorithm::Arguments arguments) {                                                             \
    __attribute__((shared)) Algorithm::Shared memory;                                                       \
    Algorithm::run(arguments, memory, __builtin_amdgcn_workgroup_id_x(), __builtin_amdgcn_workitem_id_x()); \
  }
