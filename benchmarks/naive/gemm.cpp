// A naive scalar GEMM for the host and CUDA: out = alpha · a·b + beta · d, with a row-major and b column-major.
struct Params {
  const float *a, *b, *d;
  float *out;
  long long ld_a, ld_b, ld_d, ld_out;
  int m, n, k;
  float alpha, beta;
};

#ifdef __CUDACC__
__device__
#endif
static void element(const Params &p, long long row, long long column) {
  float sum = 0;
  for (int t = 0; t < p.k; t++) sum += p.a[row * p.ld_a + t] * p.b[column * p.ld_b + t];
  p.out[row * p.ld_out + column] = p.alpha * sum + p.beta * p.d[row * p.ld_d + column];
}

#ifdef __CUDACC__
extern "C" __global__ void gemm(const Params p) {
  const long long row = blockIdx.y * blockDim.y + threadIdx.y, column = blockIdx.x * blockDim.x + threadIdx.x;
  if (row < p.m && column < p.n) element(p, row, column);
}
#else
extern "C" void gemm(const Params *p) {
  for (int row = 0; row < p->m; row++)
    for (int column = 0; column < p->n; column++) element(*p, row, column);
}
#endif
