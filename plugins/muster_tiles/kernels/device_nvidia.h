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

}  // namespace tiles::device

#define KERNEL(symbol, Algorithm)                                                                           \
  extern "C" __global__ __launch_bounds__(Algorithm::THREADS) void symbol(Algorithm::Arguments arguments) { \
    __shared__ Algorithm::Shared memory;                                                                    \
    Algorithm::run(arguments, memory, blockIdx.x, threadIdx.x);                                             \
  }
