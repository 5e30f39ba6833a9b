// The pieces of an f32 GEMM that races.cu puts together. a and out are row-major, and b is column-major.
// A block of 256 threads computes a 32×32 tile, and each thread four elements of one of its columns.
#pragma once

typedef long long i64;

constexpr int kTile = 32, kThreads = 256, kWarps = kThreads / 32, kRows = kTile / kWarps;

__host__ __device__ inline i64 cdiv(i64 x, i64 y) { return (x + y - 1) / y; }

struct Problem {
  const float *a, *b;
  float *out;
  int *workspace;
  int m, n, k, split_k;

  __host__ __device__ i64 tiles() const { return cdiv(m, kTile) * cdiv(n, kTile); }
  __host__ __device__ i64 area() const { return i64(m) * n; }
  __device__ int k_tiles() const { return cdiv(k, kTile); }
  // The workspace has a counter for each tile, and then a matrix for each slice of k.
  __device__ float *partial(int slice) const { return (float *)workspace + tiles() + slice * area(); }
};

struct Tile {
  i64 row, column;
  __device__ Tile(const Problem &p, i64 number)
      : row(number / cdiv(p.n, kTile) * kTile), column(number % cdiv(p.n, kTile) * kTile) {}
};

// A slice's k-tiles. It has none if there are more slices than k-tiles.
struct Slice {
  int first, last;
  __device__ Slice(const Problem &p, int slice, int slices)
      : first(i64(p.k_tiles()) * slice / slices), last(i64(p.k_tiles()) * (slice + 1) / slices) {}
};

typedef float Panel[kTile][kTile + 1];
struct Stage { Panel a, b; };
struct Sums { float of[kRows] = {}; };

__device__ inline int lane() { return threadIdx.x % 32; }
__device__ inline int own_row(int i) { return threadIdx.x / 32 + i * kWarps; }

// Calls copy(to, from, is_inside) on this thread's elements of an operand's k-tile.
template <class Copy>
__device__ void fill(Panel &panel, const float *operand, i64 first, int count, int k, int k_tile, Copy copy) {
  const i64 depth = i64(k_tile) * kTile + lane();
  for (int i = 0; i < kRows; i++) {
    const bool is_inside = first + own_row(i) < count && depth < k;
    copy(&panel[own_row(i)][lane()], is_inside ? operand + (first + own_row(i)) * k + depth : operand, is_inside);
  }
}

struct CopyOrClear {
  __device__ void operator()(float *to, const float *from, bool is_inside) const { *to = is_inside ? *from : 0; }
};

template <class CopyA = CopyOrClear, class CopyB = CopyA>
__device__ void load(Stage &stage, const Problem &p, Tile tile, int k_tile) {
  fill(stage.a, p.a, tile.row, p.m, p.k, k_tile, CopyA());
  fill(stage.b, p.b, tile.column, p.n, p.k, k_tile, CopyB());
}

__device__ inline void multiply(Sums &sums, const Stage &stage) {
#pragma unroll 8
  for (int t = 0; t < kTile; t++)
    for (int i = 0; i < kRows; i++) sums.of[i] += stage.a[own_row(i)][t] * stage.b[lane()][t];
}

template <class CopyB = CopyOrClear>
__device__ Sums product(Stage &stage, const Problem &p, Tile tile, int first, int last) {
  Sums sums;
  for (int k_tile = first; k_tile < last; k_tile++) {
    load<CopyOrClear, CopyB>(stage, p, tile, k_tile);
    __syncthreads();
    multiply(sums, stage);
    __syncthreads();
  }
  return sums;
}

// Calls visit(i, at) on those of this thread's elements that are inside the output.
template <class Visit> __device__ void each_element(const Problem &p, Tile tile, Visit visit) {
  for (int i = 0; i < kRows; i++)
    if (tile.row + own_row(i) < p.m && tile.column + lane() < p.n)
      visit(i, (tile.row + own_row(i)) * p.n + tile.column + lane());
}

__device__ inline void store(float *matrix, const Problem &p, Tile tile, const Sums &sums) {
  each_element(p, tile, [&](int i, i64 at) { matrix[at] = sums.of[i]; });
}

__device__ inline void add_partials(const Problem &p, Tile tile) {
  each_element(p, tile, [&](int, i64 at) {
    float sum = 0;
    for (int slice = 0; slice < p.split_k; slice++) sum += __ldcg(p.partial(slice) + at);
    p.out[at] = sum;
  });
}
