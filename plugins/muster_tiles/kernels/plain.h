// The path for any dtypes, sizes, alignment and output layout.
#pragma once
#include "gemm.h"
#include "panel.h"

namespace tiles {

template <class Config> struct Plain {
  static constexpr int M = Config::M, N = Config::N, K = Config::K, DEPTH = Config::PIPELINE_DEPTH;
  static constexpr int THREADS = Config::THREADS, GROUP = 1;
  static constexpr bool ASYNC = Config::DIRECT_LOAD, DYNAMIC_SHARED = false;

  // With mixed inputs, A's type holds every value of B's.
  using Factor = typename Widened<typename Config::A>::Type;
  using Atom = Mma<Factor, least(M / Config::WAVES_DOWN, N / Config::WAVES_ACROSS)>;
  using Acc = typename Config::Acc;
  using Arguments = GemmArguments<Config>;
  using Tile = Tiling<Config, Atom>;
  using Sums = typename Tile::Sums;
  static constexpr int BAND = Tile::BAND, BANDS = Tile::BANDS, STRIP = Tile::STRIP, STRIPS = Tile::STRIPS;

  struct Stage {
    Panel<Factor, M, K, Config::A_ORDER == Layout::row> a;
    Panel<Factor, N, K, Config::B_ORDER == Layout::col> b;
  };

  union Shared {
    Stage stages[DEPTH];
    Acc band[BAND][N + 1];  // The odd length spreads a column over the banks.
  };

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
        if (i * BAND == top) Tile::spill(sums[i], shared.band, place);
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
};

}  // namespace tiles
