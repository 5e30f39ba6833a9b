// The words in which CUDA, HIP and plain C++ differ. No source here includes a system header.
#pragma once

#if defined(__AMDGCN__)
#define DEVICE inline __attribute__((device, always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("nounroll")
#elif defined(__CUDA_ARCH__)
#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#else
// A GPU unrolls to keep arrays in registers. On a CPU that would only slow the build.
#define DEVICE inline __attribute__((always_inline))
#define UNROLLED
#define ROLLED
#endif
