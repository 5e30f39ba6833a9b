// out = a * b, for f32 a:row, b:col and out:row, with tiles of a and b brought in by TMA.
// A block of 32 x 32 threads computes one tile. It needs no header, so that NVRTC can build it.

struct alignas(64) TensorMap {
  unsigned long long opaque[16];
};

constexpr int TILE = 32;

__device__ unsigned shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

__device__ void load(float *tile, const TensorMap &map, int offset, int line, unsigned barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(shared_address(tile)), "l"(&map), "r"(offset), "r"(line), "r"(blockIdx.z), "r"(barrier)
      : "memory");
}

// Where the 128-byte swizzle puts an element: it permutes each line's chunks of 16 bytes.
__device__ int swizzled(int line, int offset) { return line * TILE + (offset ^ line % 8 * 4); }

extern "C" __global__ void __launch_bounds__(TILE * TILE)
    tma_gemm(float *out, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, int m, int n,
             int k, long long ld_out, long long stride_out) {
  __shared__ alignas(1024) float tile_a[TILE * TILE], tile_b[TILE * TILE];
  __shared__ unsigned long long arrival;
  const unsigned barrier = shared_address(&arrival);
  const bool leads = threadIdx.x == 0 && threadIdx.y == 0;
  if (leads) asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
  float sum = 0;
  for (int step = 0; step * TILE < k; ++step) {
    __syncthreads();
    if (leads) {
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier), "r"(2 * TILE * TILE * 4)
                   : "memory");
      load(tile_a, a, step * TILE, blockIdx.y * TILE, barrier);
      load(tile_b, b, step * TILE, blockIdx.x * TILE, barrier);
    }
    for (int has_arrived = 0; !has_arrived;)
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                   : "=r"(has_arrived)
                   : "r"(barrier), "r"(step % 2)
                   : "memory");
    for (int i = 0; i < TILE; ++i) sum += tile_a[swizzled(threadIdx.y, i)] * tile_b[swizzled(threadIdx.x, i)];
  }
  const int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  if (row < m && column < n) out[blockIdx.z * stride_out + row * ld_out + column] = sum;
}
