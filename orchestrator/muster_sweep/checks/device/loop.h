// On the host, calling functions again and again with no Python between them.
#pragma once
#include "numbers.h"

#if !defined(__CUDACC__) && !defined(__HIP__)

// Linux passes integers and reals in separate registers, and further integers in 8 bytes each of the stack.
// So any function with few enough of both can be called as if it had them all.
template <int... kIndex> DEVICE int call_with(const DeviceCall &call) {
  constexpr int kCount = sizeof...(kIndex);
  if constexpr (kCount < kMaxIntegers) {
    return call_with<kIndex..., kCount>(call);
  } else {
    static_assert(kMaxReals == 8);
    using Function = int(double, double, double, double, double, double, double, double, decltype(u64(kIndex))...);
    const auto real = [&](int index) { return double_of(call.reals[index].bits); };
    return reinterpret_cast<Function *>(call.function)(real(0), real(1), real(2), real(3), real(4), real(5), real(6),
                                                       real(7), call.integers[kIndex].bits...);
  }
}

KERNEL(muster_loop, LoopParams) {
  for (u64 repeat = 0; repeat < params.repeats; repeat++) {
    for (u64 index = 0; index < params.count; index++) {
      const int status = call_with<>(params.calls[index]);
      if (status && params.calls[index].returns_status) {
        *params.status = status;
        return;
      }
    }
  }
}

#endif
