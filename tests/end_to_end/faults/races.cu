// Kernels with races, for races.py. Each is a template, and is correct where its argument is `none`.
#include "race_ptx.h"
#include "race_tile.h"

enum class Fault {
  none,
  no_barrier_after_multiply, no_barrier_between_tiles,
  first_slice_clears_output, last_slice_reduces, lost_update,
  k_tail_of_b_not_cleared, shared_sums_not_cleared,
  ticket_without_fence, semaphore_without_fence,
  one_copy_too_few_awaited, last_copies_not_awaited,
  prefetch_before_waiting, dependent_never_waits,
};
#define IS(name) (kFault == Fault::name)

__device__ inline void await(const int *counter, int value) {
  if (threadIdx.x == 0) {
    while (*(const volatile int *)counter != value) {}
    __threadfence();
  }
  __syncthreads();
}

// Makes the block's stores visible, and then counts it. Returns the earlier count.
template <bool kFences = true> __device__ int arrive(int *counter) {
  __shared__ int earlier;
  if (kFences) __threadfence();
  __syncthreads();
  if (threadIdx.x == 0) {
    earlier = atomicAdd(counter, 1);
    if (kFences) __threadfence();
  }
  __syncthreads();
  return earlier;
}

struct CopyInside {
  __device__ void operator()(float *to, const float *from, bool is_inside) const {
    if (is_inside) *to = *from;
  }
};

template <Fault kFault> __device__ void tiled(const Problem &p) {
  __shared__ Stage stage;
  const Tile tile(p, blockIdx.x);
  Sums sums;
  for (int k_tile = 0; k_tile < p.k_tiles(); k_tile++) {
    if (IS(k_tail_of_b_not_cleared)) load<CopyOrClear, CopyInside>(stage, p, tile, k_tile);  // a's is zero.
    else load(stage, p, tile, k_tile);
    __syncthreads();
    multiply(sums, stage);
    if (!IS(no_barrier_after_multiply)) __syncthreads();
  }
  store(p.out, p, tile, sums);
}

// The epilogue passes through a's panel, so that each thread stores four neighbouring elements.
template <Fault kFault> __device__ void persistent(const Problem &p) {
  __shared__ Stage stage;
  for (i64 number = blockIdx.x; number < p.tiles(); number += gridDim.x) {
    const Tile tile(p, number);
    const Sums sums = product(stage, p, tile, 0, p.k_tiles());
    for (int i = 0; i < kRows; i++) stage.a[own_row(i)][lane()] = sums.of[i];
    __syncthreads();
    const int row = threadIdx.x / 8, first = threadIdx.x % 8 * 4;
    for (int column = first; column < first + 4; column++)
      if (tile.row + row < p.m && tile.column + column < p.n)
        p.out[(tile.row + row) * p.n + tile.column + column] = stage.a[row][column];
    if (!IS(no_barrier_between_tiles)) __syncthreads();
  }
}

// Sums are moved to shared memory after every eight k-tiles. Storing a tile clears them for the next.
template <Fault kFault> __device__ void promoting(const Problem &p) {
  __shared__ Stage stage;
  __shared__ Panel totals;
  if (!IS(shared_sums_not_cleared))
    for (int i = 0; i < kRows; i++) totals[own_row(i)][lane()] = 0;
  for (i64 number = blockIdx.x; number < p.tiles(); number += gridDim.x) {
    const Tile tile(p, number);
    for (int first = 0; first < p.k_tiles(); first += 8) {
      const Sums sums = product(stage, p, tile, first, min(first + 8, p.k_tiles()));
      for (int i = 0; i < kRows; i++) totals[own_row(i)][lane()] += sums.of[i];
    }
    each_element(p, tile, [&](int i, i64 at) { p.out[at] = totals[own_row(i)][lane()]; });
    for (int i = 0; i < kRows; i++) totals[own_row(i)][lane()] = 0;
  }
}

template <Fault kFault> __device__ void pipelined(const Problem &p) {
  constexpr int kStages = 3;
  __shared__ Stage stages[kStages];
  const Tile tile(p, blockIdx.x);
  for (int k_tile = 0; k_tile < kStages - 1; k_tile++) {
    if (k_tile < p.k_tiles()) load<CopyAsync>(stages[k_tile], p, tile, k_tile);
    commit_copies();
  }
  if (IS(one_copy_too_few_awaited)) await_copies<kStages - 2>();  // Its prologue is right.
  Sums sums;
  for (int k_tile = 0; k_tile < p.k_tiles(); k_tile++) {
    await_copies<IS(one_copy_too_few_awaited) ? kStages - 1 : kStages - 2>();
    __syncthreads();
    const int ahead = k_tile + kStages - 1;
    if (ahead < p.k_tiles()) load<CopyAsync>(stages[ahead % kStages], p, tile, ahead);
    if (ahead < p.k_tiles() || !IS(last_copies_not_awaited)) commit_copies();  // Empty groups keep the count.
    multiply(sums, stages[k_tile % kStages]);
  }
  store(p.out, p, tile, sums);
}

// With split-K, a tile's slices are neighbouring blocks.
__device__ inline int own_slice(const Problem &p) { return blockIdx.x % p.split_k; }
__device__ inline i64 own_tile(const Problem &p) { return blockIdx.x / p.split_k; }
__device__ inline Sums own_product(const Problem &p) {
  __shared__ Stage stage;
  const Slice slice(p, own_slice(p), p.split_k);
  return product(stage, p, Tile(p, own_tile(p)), slice.first, slice.last);
}

template <Fault kFault> __device__ void atomic_split(const Problem &p) {
  const Tile tile(p, own_tile(p));
  if (IS(first_slice_clears_output) && own_slice(p) == 0) store(p.out, p, tile, Sums());
  const Sums sums = own_product(p);
  each_element(p, tile, [&](int i, i64 at) {
    if (IS(lost_update)) p.out[at] += sums.of[i];
    else atomicAdd(p.out + at, sums.of[i]);
  });
}

// The slice that finishes last adds the partial sums.
template <Fault kFault> __device__ void ticket_split(const Problem &p) {
  const Tile tile(p, own_tile(p));
  store(p.partial(own_slice(p)), p, tile, own_product(p));
  const int ticket = arrive<!IS(ticket_without_fence)>(p.workspace + own_tile(p));
  if ((IS(last_slice_reduces) ? own_slice(p) : ticket) == p.split_k - 1) add_partials(p, tile);
}

// The slices take turns to add to the output.
template <Fault kFault> __device__ void serial_split(const Problem &p) {
  const Sums sums = own_product(p);
  await(p.workspace + own_tile(p), own_slice(p));
  each_element(p, Tile(p, own_tile(p)), [&](int i, i64 at) {
    p.out[at] = own_slice(p) ? __ldcg(p.out + at) + sums.of[i] : sums.of[i];
  });
  arrive<!IS(semaphore_without_fence)>(p.workspace + own_tile(p));
}

// It may start while the kernel before it in its stream still runs. The first k-tile is loaded ahead of the loop.
template <Fault kFault> __device__ void dependent(const Problem &p) {
  __shared__ Stage stages[2];
  const Tile tile(p, blockIdx.x);
  if (IS(none)) await_earlier_kernel();
  load(stages[0], p, tile, 0);
  if (IS(prefetch_before_waiting)) await_earlier_kernel();
  Sums sums;
  for (int k_tile = 0; k_tile < p.k_tiles(); k_tile++) {
    __syncthreads();
    if (k_tile + 1 < p.k_tiles()) load(stages[(k_tile + 1) % 2], p, tile, k_tile + 1);
    multiply(sums, stages[k_tile % 2]);
  }
  release_dependents();
  store(p.out, p, tile, sums);
}

// All blocks store partial sums, meet at a barrier, and add them. So all must be resident at once.
template <Fault> __device__ void grid_barrier(const Problem &p) {
  __shared__ Stage stage;
  for (i64 work = blockIdx.x; work < p.tiles() * p.split_k; work += gridDim.x) {
    const Tile tile(p, work / p.split_k);
    const Slice slice(p, work % p.split_k, p.split_k);
    store(p.partial(work % p.split_k), p, tile, product(stage, p, tile, slice.first, slice.last));
  }
  arrive(p.workspace);
  await(p.workspace, gridDim.x);
  for (i64 number = blockIdx.x; number < p.tiles(); number += gridDim.x) add_partials(p, Tile(p, number));
}

// A cluster's four blocks divide k, and the first adds the sums that the others hold in their shared memory.
template <Fault> __device__ void clustered(const Problem &p) {
  constexpr int kBlocks = 4;
  __shared__ Stage stage;
  const Tile tile(p, blockIdx.x / kBlocks);
  const Slice slice(p, blockIdx.x % kBlocks, kBlocks);
  Sums sums = product(stage, p, tile, slice.first, slice.last);
  for (int i = 0; i < kRows; i++) stage.a[own_row(i)][lane()] = sums.of[i];
  cluster_barrier();
  if (blockIdx.x % kBlocks == 0) {
    for (int rank = 1; rank < kBlocks; rank++)
      for (int i = 0; i < kRows; i++) sums.of[i] += in_block(&stage, rank)->a[own_row(i)][lane()];
    store(p.out, p, tile, sums);
  }
  cluster_barrier();
}

// The blocks divide all tiles' k-tiles evenly. The one that starts a tile waits for the later ones that finish it.
// The workspace has a flag for each block, and then a tile of sums for each.
template <Fault> __device__ void stream_k(const Problem &p) {
  __shared__ Stage stage;
  const i64 total = p.tiles() * p.k_tiles(), share = cdiv(total, gridDim.x);
  const i64 end = min(total, (blockIdx.x + 1) * share);
  const auto partial = [&](int block, int i) {
    return (float *)p.workspace + gridDim.x + (block * kRows + i) * kThreads + threadIdx.x;
  };
  for (i64 at = blockIdx.x * share; at < end;) {
    const i64 number = at / p.k_tiles(), start = number * p.k_tiles(), stop = start + p.k_tiles();
    Sums sums = product(stage, p, Tile(p, number), at - start, min(stop, end) - start);
    if (at == start) {
      for (int block = blockIdx.x + 1; block * share < stop; block++) {
        await(p.workspace + block, 1);
        for (int i = 0; i < kRows; i++) sums.of[i] += __ldcg(partial(block, i));
      }
      store(p.out, p, Tile(p, number), sums);
    } else {
      for (int i = 0; i < kRows; i++) *partial(blockIdx.x, i) = sums.of[i];
      arrive(p.workspace + blockIdx.x);
    }
    at = stop;
  }
}

// race_launchers.cu takes only the templates.
#ifndef TEMPLATES_ONLY
#define KERNEL(name, body, fault) \
  extern "C" __global__ __launch_bounds__(kThreads, 4) void name(const Problem p) { body<Fault::fault>(p); }
#define CORRECT(body) KERNEL(body##_gemm, body, none)
#define FAULTY(body, fault) KERNEL(fault, body, fault)

CORRECT(tiled) FAULTY(tiled, no_barrier_after_multiply) FAULTY(tiled, k_tail_of_b_not_cleared)
CORRECT(persistent) FAULTY(persistent, no_barrier_between_tiles)
CORRECT(promoting) FAULTY(promoting, shared_sums_not_cleared)
CORRECT(pipelined) FAULTY(pipelined, one_copy_too_few_awaited) FAULTY(pipelined, last_copies_not_awaited)
CORRECT(atomic_split) FAULTY(atomic_split, first_slice_clears_output) FAULTY(atomic_split, lost_update)
CORRECT(ticket_split) FAULTY(ticket_split, last_slice_reduces) FAULTY(ticket_split, ticket_without_fence)
CORRECT(serial_split) FAULTY(serial_split, semaphore_without_fence)
CORRECT(grid_barrier) CORRECT(clustered) CORRECT(stream_k)
#endif
