// out = a · b for 4-bit factors, where a is packed by rows and b by columns. A warp computes each element.
typedef long long i64;

__device__ int nibble(const unsigned char *bytes, i64 index) { return ((bytes[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8; }

template <class Index>
__device__ void gemm(const unsigned char *a, const unsigned char *b, int *out, i64 m, i64 n, i64 k) {
  for (i64 at = blockIdx.x * 8 + threadIdx.x / 32; at < m * n; at += gridDim.x * 8) {
    const i64 row = at / n, column = at % n;
    int sum = 0;
    for (i64 t = threadIdx.x % 32; t < k; t += 32) sum += nibble(a, Index(row * k + t)) * nibble(b, column * k + t);
    sum = __reduce_add_sync(~0u, sum);
    if (threadIdx.x % 32 == 0) out[at] = sum;
  }
}

extern "C" __global__ void wide(const unsigned char *a, const unsigned char *b, int *out, i64 m, i64 n, i64 k) {
  gemm<i64>(a, b, out, m, n, k);
}

extern "C" __global__ void wraps(const unsigned char *a, const unsigned char *b, int *out, i64 m, i64 n, i64 k) {
  gemm<unsigned>(a, b, out, m, n, k);
}
