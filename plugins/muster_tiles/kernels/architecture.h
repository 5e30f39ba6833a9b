// Chooses the files that describe an architecture. The other sources hold no such conditions.
//
// device_*.h gives, in `device`:
//   LANES                     the threads of a wave
//   SKEW_BYTES                padding after each line in shared memory, against bank conflicts
//   barrier()                 for the block's threads, and their writes to shared memory
//   copy_direct(to, from, lane), commit_copies(), await_copies<PENDING>()
//                             DIRECT_BYTES from global to shared memory, past the registers
//   to_f32, to_f16, to_i64, exp, atomic_add
//   and the macro KERNEL(symbol, Algorithm), the entry point that calls Algorithm::run.
//
// mma_*.h gives:
//   Widened<T>::Type          the type that T is multiplied in: T, or one that holds all its values
//   Mma<T, SIDE>              the instruction for a wave whose share of a tile is SIDE or more each way:
//     M, N, K, Sum            its shape, and the type that it sums in
//     A, B, C, SUMS           one lane's fragments. C has SUMS sums
//     load_a, load_b          a fragment, from a panel
//     multiply(a, b, c)       c += a * b, by the whole wave
//     row(lane, i), column(lane, i)   where c.sums[i] belongs
//
// For the tuned path, NVIDIA and the host also give:
//   device::copy_or_clear(to, from, inside)   a direct load of 16 bytes, or zeros without reading `from`
//   WideMma<T>                as Mma, for f16 and bf16, with fragments from a window on a swizzled panel
#pragma once

#if defined(__CUDA_ARCH__)
#include "device_nvidia.h"
#include "ldmatrix.h"
#include "mma_sync.h"
#elif defined(__GFX9__)
#include "device_amd.h"
#include "mma_mfma.h"
#elif defined(__AMDGCN__)
#include "device_amd.h"
#include "mma_wmma.h"
#else
#include "device_host.h"
#include "mma_host.h"
#endif
