// f32 GEMMs that each need one feature of a CUDA launch. a is row-major and b column-major.
struct Sizes {
  int m, n, k;
};

static __device__ void multiply(const float *a, const float *b, float *out, Sizes s, float scale = 1) {
  for (long long i = blockIdx.x * blockDim.x + threadIdx.x; i < (long long)s.m * s.n; i += gridDim.x * blockDim.x) {
    float sum = 0;
    for (int t = 0; t < s.k; t++) sum += a[i / s.n * s.k + t] * b[i % s.n * s.k + t];
    out[i] = scale * sum;
  }
}

#define GEMM(name) extern "C" __global__ void name(const float *a, const float *b, float *out, Sizes s)

GEMM(plain) { multiply(a, b, out, s); }

GEMM(large_shared) {
  extern __shared__ float shared[];
  if (threadIdx.x == 0) shared[25000] = 1;
  __syncthreads();
  multiply(a, b, out, s, shared[25000]);
}

GEMM(in_pairs) {
  unsigned blocks = 1;
#if __CUDA_ARCH__ >= 900
  asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
#endif
  multiply(a, b, out, s, blocks / 2);
}

#include <cooperative_groups.h>
GEMM(cooperating) {
  cooperative_groups::this_grid().sync();
  multiply(a, b, out, s);
}

GEMM(illegal_address) {
  if (s.m == 72) *reinterpret_cast<volatile float *>(8) = 1;
  multiply(a, b, out, s);
}

GEMM(spins) {
  for (const long long start = clock64(); s.m == 72 && clock64() - start < 15'000'000'000;) {}
  multiply(a, b, out, s);
}

extern "C" __global__ void scaled(const float *a, const float *b, float *out, Sizes s, const float *alpha) {
  multiply(a, b, out, s, *alpha);
}

extern "C" int on_given_stream(const float *a, const float *b, float *out, int m, int n, int k, cudaStream_t stream) {
  plain<<<8, 128, 0, stream>>>(a, b, out, {m, n, k});
  return cudaGetLastError();
}

extern "C" int on_own_stream(const float *a, const float *b, float *out, int m, int n, int k) {
  static cudaStream_t stream = [] {
    cudaStream_t made;
    cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
    return made;
  }();
  return on_given_stream(a, b, out, m, n, k, stream);
}

// Each launch carries a number that the next one expects to have grown, which a replayed graph does not do.
static __global__ void after(const float *a, const float *b, float *out, Sizes s, int epoch) {
  static __device__ int last;
  multiply(a, b, out, s, epoch > last);
  __syncthreads();
  if (threadIdx.x == 0) last = epoch;
}

extern "C" int counts_on_the_host(const float *a, const float *b, float *out, int m, int n, int k, cudaStream_t stream) {
  static int epoch;
  after<<<1, 1024, 0, stream>>>(a, b, out, {m, n, k}, ++epoch);
  return cudaGetLastError();
}
