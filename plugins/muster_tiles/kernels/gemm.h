// The tile algorithm. A block takes one tile of the output, for one batch and one slice of k. It stages
// panels of A and B in shared memory, and its waves multiply them, one matrix instruction for each "atom".
#pragma once
#include "architecture.h"
#include "output.h"
#include "panel.h"

namespace tiles {

// How slices of k are combined: there is only one; they add into the output; or each has a plane of its own.
enum class Split { none, atomic, workspace };

template <class Config> struct Gemm {
  static constexpr int M = Config::M, N = Config::N, K = Config::K, DEPTH = Config::PIPELINE_DEPTH;
  static constexpr int WAVES_DOWN = Config::WAVES_DOWN, WAVES_ACROSS = Config::WAVES_ACROSS;
  static constexpr int THREADS = WAVES_DOWN * WAVES_ACROSS * device::LANES;
  static constexpr bool ASYNC = Config::DIRECT_LOAD;

  // With mixed inputs, A's type holds every value of B's.
  using Factor = typename Widened<typename Config::A>::Type;
  using Atom = Mma<Factor, least(M / WAVES_DOWN, N / WAVES_ACROSS)>;
  using Acc = typename Config::Acc;

  // The waves lie side by side, and that pattern repeats over the tile. A band is one row of repeats.
  static constexpr int BAND = WAVES_DOWN * Atom::M, STRIP = WAVES_ACROSS * Atom::N;
  static constexpr int BANDS = M / BAND, STRIPS = N / STRIP;
  static_assert(M % BAND == 0 && N % STRIP == 0 && K % Atom::K == 0, "the waves' atoms must fill the tile");

  struct Arguments {
    Input<typename Config::A> a;
    Input<typename Config::B> b;
    i32 m, n, k, slices;
    typename Config::Result output;
  };

  struct Stage {
    Panel<Factor, M, K, Config::A_ORDER == Layout::row> a;
    Panel<Factor, N, K, Config::B_ORDER == Layout::col> b;
  };

  union Shared {
    Stage stages[DEPTH];
    Acc band[BAND][N + 1];  // The odd length spreads a column over the banks.
  };

  // A block's work: where its tile starts, and its slice's k-tiles.
  struct Work {
    u32 batch, plane;
    int row, column, first_k_tile, k_tiles;
  };

  // A thread's place: its wave's first atom in the tile, and its lane.
  struct Place {
    int thread, lane, row, column;
  };

  using Sums = typename Atom::C[BANDS][STRIPS];

  static DEVICE void run(const Arguments& given, Shared& shared, u32 block, u32 thread) {
    const Work work = work_of(given, block);
    const int wave = thread / device::LANES, lane = thread % device::LANES;
    const Place place{int(thread), lane, wave / WAVES_ACROSS * Atom::M, wave % WAVES_ACROSS * Atom::N};
    Sums sums{};
    accumulate(given, shared, work, place, sums);
    store(given, shared, work, place, sums);
  }

  // Blocks count through columns, rows, slices and batches. The last slices may be short, or empty.
  static DEVICE Work work_of(const Arguments& given, u32 block) {
    const u32 across = cdiv(given.n, N), down = cdiv(given.m, M), k_tiles = cdiv(given.k, K);
    const u32 slices = Config::SPLIT_MODE == Split::none ? 1 : given.slices;
    const u32 layer = block / across / down, batch = layer / slices, share = cdiv(k_tiles, slices);
    const u32 first = least(layer % slices * share, k_tiles);
    return {batch,
            Config::SPLIT_MODE == Split::workspace ? layer : batch,
            int(block / across % down * M),
            int(block % across * N),
            int(first),
            int(least(share, k_tiles - first))};
  }

  // Loads run DEPTH - 1 k-tiles ahead of the products.
  static DEVICE void accumulate(const Arguments& given, Shared& shared, Work work, Place place, Sums& sums) {
    const int thread = place.thread;
    ROLLED for (int step = 0; step < work.k_tiles + DEPTH - 1; ++step) {
      if (step < work.k_tiles) {
        Stage& stage = shared.stages[step % DEPTH];
        const int k = (work.first_k_tile + step) * K;
        stage.a.template fill<THREADS, ASYNC>(given.a, work.batch, work.row, k, given.m, given.k, thread);
        stage.b.template fill<THREADS, ASYNC>(given.b, work.batch, work.column, k, given.n, given.k, thread);
      }
      if constexpr (ASYNC) device::commit_copies();
      if (step < DEPTH - 1) continue;
      if constexpr (ASYNC) device::await_copies<DEPTH - 1>();
      device::barrier();
      multiply(shared.stages[(step + 1) % DEPTH], place, sums);
      device::barrier();
    }
  }

  static DEVICE void multiply(const Stage& stage, Place place, Sums& sums) {
    ROLLED for (int k = 0; k < K; k += Atom::K) {
      typename Atom::B b[STRIPS];
      UNROLLED for (int j = 0; j < STRIPS; ++j)
        b[j] = Atom::load_b(stage.b, j * STRIP + place.column, k, place.lane);
      UNROLLED for (int i = 0; i < BANDS; ++i) {
        const auto a = Atom::load_a(stage.a, i * BAND + place.row, k, place.lane);
        UNROLLED for (int j = 0; j < STRIPS; ++j) Atom::multiply(a, b[j], sums[i][j]);
      }
    }
    // A 16-bit accumulator: the instruction sums a k-tile in f32, and the total is rounded after each.
    if constexpr (BITS<Acc> == 16)
      UNROLLED for (int i = 0; i < BANDS; ++i)
        UNROLLED for (int j = 0; j < STRIPS; ++j)
          UNROLLED for (int s = 0; s < Atom::SUMS; ++s)
            sums[i][j].sums[s] = number(convert<Acc>(f32(sums[i][j].sums[s])));
  }

  // Each band passes through shared memory, so that neighbouring threads store neighbouring elements.
  static DEVICE void store(const Arguments& given, Shared& shared, Work work, Place place, const Sums& sums) {
    const bool by_rows = given.output.is_row_major();
    const int rows = least(given.m - work.row, M), columns = given.n - work.column;
    ROLLED for (int top = 0; top < rows; top += BAND) {
      // A GPU cannot index registers, so it looks for the band among them all.
      UNROLLED for (int i = 0; i < BANDS; ++i)
        if (i * BAND == top) spill(sums[i], shared, place);
      device::barrier();
      ROLLED for (u32 element = place.thread; element < BAND * N; element += THREADS) {
        const int row = by_rows ? element / N : element % BAND;
        const int column = by_rows ? element % N : element / BAND;
        if (top + row < rows && column < columns)
          given.output.template store<Config::SPLIT_MODE == Split::atomic>(
              work.plane, work.row + top + row, work.column + column, shared.band[row][column]);
      }
      device::barrier();
    }
  }

  static DEVICE void spill(const typename Atom::C (&band)[STRIPS], Shared& shared, Place place) {
    UNROLLED for (int j = 0; j < STRIPS; ++j)
      UNROLLED for (int s = 0; s < Atom::SUMS; ++s) {
        const int row = place.row + Atom::row(place.lane, s);
        const int column = j * STRIP + place.column + Atom::column(place.lane, s);
        shared.band[row][column] = convert<Acc>(typename Atom::Sum(band[j].sums[s]));
      }
  }
};

}  // namespace tiles
