// A linear layer, out = relu(x * weight^T + bias), in f32. It builds for CUDA and for the host.
// Each thread computes TILE x TILE outputs.
struct Params {
  const float *x, *weight, *bias;
  float *out;
  long long m, n, k;
};

#ifdef __CUDACC__
__device__
#endif
static void compute_tile(const Params &p, long long row, long long column) {
  float sums[TILE][TILE] = {};
  for (long long t = 0; t < p.k; t++)
    for (int i = 0; i < TILE; i++)
      for (int j = 0; j < TILE; j++)
        if (row + i < p.m && column + j < p.n)
          sums[i][j] += p.x[(row + i) * p.k + t] * p.weight[(column + j) * p.k + t];
  for (int i = 0; i < TILE; i++)
    for (int j = 0; j < TILE; j++)
      if (row + i < p.m && column + j < p.n) {
        const float value = sums[i][j] + p.bias[column + j];
        p.out[(row + i) * p.n + column + j] = value < 0 ? 0 : value;
      }
}

#ifdef __CUDACC__
extern "C" __global__ void linear(const Params p) {
  compute_tile(p, (blockIdx.x * 16LL + threadIdx.x) * TILE, (blockIdx.y * 16LL + threadIdx.y) * TILE);
}
#else
extern "C" void linear(const Params &p) {
  for (long long row = 0; row < p.m; row += TILE)
    for (long long column = 0; column < p.n; column += TILE) compute_tile(p, row, column);
}
#endif
