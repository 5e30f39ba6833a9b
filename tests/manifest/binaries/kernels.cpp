// Kernels with known needs, for NVIDIA and AMD. Nothing runs them.
#ifdef __AMDGCN__
#define KERNEL extern "C" __attribute__((global)) void
#define SHARED __attribute__((shared))
#define AT_MOST_256 __attribute__((amdgpu_flat_work_group_size(1, 256)))
#define FEW_REGISTERS __attribute__((amdgpu_num_vgpr(32)))
#else
#define KERNEL extern "C" __global__ void
#define SHARED __shared__
#define AT_MOST_256 __launch_bounds__(256)
#define FEW_REGISTERS __maxnreg__(32)
#endif

struct Sizes {
  int m, n, k;
};

KERNEL AT_MOST_256 staged(float *out, Sizes sizes, double scale) {
  SHARED volatile float stage[100];
  stage[sizes.m] = scale;
  *out = stage[sizes.n];
}

#define LIVE_AT_ONCE(values)                                \
  float held[96];                                           \
  _Pragma("unroll") for (int i = 0; i < 96; i++) held[i] = values[i]; \
  _Pragma("unroll") for (int i = 0; i < 96; i++) values[i] = held[95 - i];

KERNEL FEW_REGISTERS spilling(volatile float *values) { LIVE_AT_ONCE(values) }

KERNEL hungry(volatile float *values) { LIVE_AT_ONCE(values) }

KERNEL bare() {}
