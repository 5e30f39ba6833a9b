// The fast path, for f16 and bf16 inputs whose lines are whole, aligned 16-byte chunks, and a row-major
// output. Direct loads run k-tiles ahead of the products, and fragments are read one step ahead.
#pragma once
#include "gemm.h"
#include "swizzle.h"

namespace tiles {

template <class Config> struct Tuned {
  static constexpr int M = Config::M, N = Config::N, K = Config::K, DEPTH = Config::PIPELINE_DEPTH;
  static constexpr int THREADS = Config::THREADS, GROUP = 8;
  static constexpr bool DYNAMIC_SHARED = true;

  using T = typename Config::A;
  using Atom = WideMma<T>;
  using Arguments = GemmArguments<Config>;
  using Result = typename Config::Result;
  using Tile = Tiling<Config, Atom>;
  using Sums = typename Tile::Sums;
  using PanelA = SwizzledPanel<T, M, K, Config::A_ORDER == Layout::row>;
  using PanelB = SwizzledPanel<T, N, K, Config::B_ORDER == Layout::col>;
  static constexpr int STEPS = K / Atom::K;

  static_assert(same<T, typename Config::B> && same<f32, typename Config::Acc>, "like inputs, summed in f32");
  static_assert(Config::SPLIT_MODE != Split::atomic, "slices of k go through a workspace");
  static_assert(DEPTH > 1 && STEPS % 2 == 0, "the pipeline needs two stages, and steps in pairs");

  struct Stage {
    PanelA a;
    PanelB b;
  };

  union Shared {
    Stage stages[DEPTH];
    f32 tile[M][N + 8];  // The padding spreads an atom's rows over the banks.
  };
  static_assert(sizeof(Shared) == DEPTH * (M + N) * K * 2, "the pack asks for the stages' bytes alone");

  struct Fragments {
    typename Atom::A a[Tile::BANDS];
    typename Atom::B b[Tile::STRIPS];
  };

  static DEVICE void accumulate(const Arguments& given, Shared& shared, Work work, Place place, Sums& sums) {
    const i64 k = i64(work.first_k_tile) * K;
    const int depth = least(given.k - k, i64(work.k_tiles) * K);
    Feed<PanelA, THREADS> a(given.a, work.batch, work.row, k, given.m - work.row, depth, place.thread);
    Feed<PanelB, THREADS> b(given.b, work.batch, work.column, k, given.n - work.column, depth, place.thread);
    const auto fill = [&](Stage& stage) {
      a.load_next(stage.a);
      b.load_next(stage.b);
      device::commit_copies();
    };

    ROLLED for (int stage = 0; stage < DEPTH - 1; ++stage) fill(shared.stages[stage]);
    await_loads<DEPTH - 2>();
    Fragments fragments[2];
    read(shared.stages[0], 0, place, fragments[0]);

    // Keep conditions out of the inner loop: NVRTC 13.0 then leaves it rolled, and the fragments in memory.
    ROLLED for (int left = work.k_tiles, stage = 0; left > 0; --left) {
      fill(shared.stages[stage == 0 ? DEPTH - 1 : stage - 1]);
      UNROLLED for (int step = 1; step < STEPS; ++step) {
        read(shared.stages[stage], step, place, fragments[step % 2]);
        multiply(fragments[1 - step % 2], sums);
      }
      // Every wave now holds its last fragments, so the barrier that brings the next stage frees this one.
      await_loads<DEPTH - 2>();
      stage = stage == DEPTH - 1 ? 0 : stage + 1;
      read(shared.stages[stage], 0, place, fragments[0]);
      multiply(fragments[1], sums);
    }
    // Loads past the slice's end are still clearing stages, where the sums are about to go.
    await_loads<0>();
  }

  template <int PENDING> static DEVICE void await_loads() {
    device::await_copies<PENDING>();
    device::barrier();
  }

  static DEVICE void read(const Stage& stage, int step, Place place, Fragments& fragments) {
    const Window<PanelA> a{stage.a, place.row};
    const Window<PanelB> b{stage.b, place.column};
    UNROLLED for (int i = 0; i < Tile::BANDS; ++i)
      fragments.a[i] = Atom::load_a(a, i * Tile::BAND, step * Atom::K, place.lane);
    UNROLLED for (int j = 0; j < Tile::STRIPS; ++j)
      fragments.b[j] = Atom::load_b(b, j * Tile::STRIP, step * Atom::K, place.lane);
  }

  static DEVICE void multiply(const Fragments& fragments, Sums& sums) {
    UNROLLED for (int i = 0; i < Tile::BANDS; ++i)
      UNROLLED for (int j = 0; j < Tile::STRIPS; ++j)
        Atom::multiply(fragments.a[i], fragments.b[j], sums[i][j]);
  }

  // The tile passes through shared memory, and threads take its runs in turn, a vector of the output each.
  // A thread fetches the ds of several runs before it needs the first.
  static DEVICE void store(const Arguments& given, Shared& shared, Work work, Place place, const Sums& sums) {
    constexpr int RUN = Result::RUN, RUNS = N / RUN, AHEAD = least(M * RUNS / THREADS, 4);
    static_assert(M * RUNS % (AHEAD * THREADS) == 0, "every thread takes as many runs");
    UNROLLED for (int i = 0; i < Tile::BANDS; ++i) Tile::spill(sums[i], shared.tile + i * Tile::BAND, place);
    device::barrier();

    const int rows = given.m - work.row, columns = given.n - work.column;
    ROLLED for (u32 first = place.thread; first < M * RUNS; first += AHEAD * THREADS) {
      Run runs[AHEAD];
      typename Result::template Ds<RUN> ds[AHEAD];
      UNROLLED for (int i = 0; i < AHEAD; ++i) {
        const int row = (first + i * THREADS) / RUNS, column = (first + i * THREADS) % RUNS * RUN;
        const bool inside = row < rows && column < columns;
        runs[i] = {work.plane, work.row + row, work.column + column, inside ? RUN : 0};
        if (inside) ds[i] = given.output.template fetch<RUN, true>(runs[i]);
      }
      UNROLLED for (int i = 0; i < AHEAD; ++i) {
        const f32* run = &shared.tile[runs[i].row - work.row][runs[i].column - work.column];
        if (runs[i].count) given.output.template store_run<true>(runs[i], read_vector<RUN>(run, 0), ds[i]);
      }
    }
  }
};

}  // namespace tiles
