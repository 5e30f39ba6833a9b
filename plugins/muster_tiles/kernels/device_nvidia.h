// NVIDIA GPUs from sm_80 on.
#pragma once
#include "types.h"

namespace tiles::device {

constexpr int LANES = 32;
constexpr int SKEW_BYTES = 16;
constexpr int DIRECT_BYTES = 16;

DEVICE void barrier() { __syncthreads(); }

DEVICE void copy_direct(void* to, const void* from, int) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from))
               : "memory");
}

DEVICE void copy_or_clear(void* to, const void* from, bool inside) {
  asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;"
               "  cp.async.cg.shared.global.L2::128B [%0], [%1], 16, outside; }"
               :
               : "r"(u32(__cvta_generic_to_shared(to))), "l"(__cvta_generic_to_global(from)), "r"(u32(inside))
               : "memory");
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

template <int PENDING> DEVICE void await_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(PENDING) : "memory");
}

DEVICE f32 to_f32(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x.bits));
  return result;
}

DEVICE f16 to_f16(f32 x) {
  f16 result;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
  return result;
}

DEVICE i64 to_i64(f32 x) { return __float2ll_rn(x); }
DEVICE f32 exp(f32 x) { return expf(x); }

DEVICE void atomic_add(f32* to, f32 x) { atomicAdd(to, x); }
DEVICE void atomic_add(i32* to, i32 x) { atomicAdd(to, x); }
DEVICE void atomic_add(f16* to, f16 x) {
  asm volatile("red.global.add.noftz.f16 [%0], %1;"
               :
               : "l"(__cvta_generic_to_global(to)), "h"(x.bits)
               : "memory");
}

// A kernel may declare 48 KiB. Beyond that, its launch asks for the memory.
template <class Shared, bool DYNAMIC> DEVICE Shared& shared_memory() {
  if constexpr (DYNAMIC) {
    extern __shared__ __align__(128) u8 requested[];
    return *reinterpret_cast<Shared*>(requested);
  } else {
    __shared__ Shared declared;
    return declared;
  }
}

}  // namespace tiles::device

#define KERNEL(symbol, Algorithm)                                                                           \
  extern "C" __global__ __launch_bounds__(Algorithm::THREADS) void symbol(Algorithm::Arguments arguments) { \
    auto& memory = tiles::device::shared_memory<Algorithm::Shared, Algorithm::DYNAMIC_SHARED>();            \
    Algorithm::run(arguments, memory, blockIdx.x, threadIdx.x);                                             \
  }
