// The tile algorithm for quantised and shuffled operands, groups, gates and row statistics. It shares the
// plain path's panels and products. A is row-major, B's lines run along k, and the output is row-major.
#pragma once
#include "groups.h"
#include "operand.h"
#include "plain.h"

namespace tiles {

// With a gate, B has two columns for each of the output's. They are neighbours in the tile either way.
enum class Gate { none, halves, interleaved };

template <class Config> struct Inference {
  using Path = Plain<Config>;
  using Tile = typename Path::Tile;
  using Atom = typename Path::Atom;
  using Sums = typename Path::Sums;
  using Out = typename Config::Out;
  static constexpr int M = Config::M, N = Config::N, K = Config::K, THREADS = Config::THREADS;
  static constexpr int BAND = Tile::BAND, STRIP = Tile::STRIP;
  static constexpr int PAIR = Config::GATING == Gate::none ? 1 : 2, WIDTH = N / PAIR;
  static constexpr bool DYNAMIC_SHARED = false, SCALES_SUMS = Config::OperandB::SCALES_SUMS;

  // A number for each row of the output.
  struct Statistic {
    f32* data;
    i64 stride;
  };

  struct Arguments {
    typename Config::OperandA a;
    typename Config::OperandB b;
    typename Config::Grouped groups;
    Out* out;
    i64 ld_out, stride_out;
    Statistic mean, mean_square;
    i32 m, n, k;
  };

  struct Step {
    typename Path::Stage stage;
    f32 scales_a[M], scales_b[N];
  };

  union Shared {
    Step step;
    f32 band[BAND][N + 1];
  };

  // A block's tile: its rows, and `columns` of the output from `left` on.
  struct Work {
    Rows rows;
    int left, columns;
  };

  static DEVICE void run(const Arguments& given, Shared& shared, u32 block, u32 thread) {
    const u32 across = cdiv(given.n, WIDTH);
    const int left = block % across * WIDTH;
    const Rows rows = given.groups.template rows_of<M>(block / across, given.m);
    if (rows.count <= 0) return;
    const Work work{rows, left, least(given.n - left, WIDTH)};
    const Place place = Tile::place_of(thread);
    Sums sums{};
    ROLLED for (u32 k_tile = 0; k_tile < cdiv(given.k, K); ++k_tile) {
      load(given, shared.step, work, k_tile * K, thread);
      device::barrier();
      if constexpr (SCALES_SUMS) multiply_and_scale(shared.step, place, sums);
      else Path::multiply(shared.step.stage, place, sums);
      device::barrier();
    }
    ROLLED for (int top = 0; top < work.rows.count; top += BAND) {
      UNROLLED for (int i = 0; i < Tile::BANDS; ++i)
        if (i * BAND == top) Tile::spill(sums[i], shared.band, place);
      device::barrier();
      store(given, shared, work, top, thread);
      if constexpr (Config::HAS_STATISTICS) add_statistics(given, shared, work, top, thread);
      device::barrier();
    }
  }

  static DEVICE void load(const Arguments& given, Step& step, Work work, int k, int thread) {
    const Rows rows = work.rows;
    const auto row = [&](int i) { return given.groups.row_of_a(rows, i); };
    const auto column = [&](int j) {
      return Config::GATING == Gate::halves ? work.left + j / 2 + j % 2 * given.n : work.left * PAIR + j;
    };
    const int columns = work.columns * PAIR;
    given.a.template fill<THREADS>(step.stage.a, rows.plane, row, rows.count, k, given.k, thread);
    given.b.template fill<THREADS>(step.stage.b, rows.plane_of_b, column, columns, k, given.k, thread);
    if constexpr (SCALES_SUMS) {
      given.a.template fill_scales<THREADS>(step.scales_a, rows.plane, row, rows.count, k, thread);
      given.b.template fill_scales<THREADS>(step.scales_b, rows.plane_of_b, column, columns, k, thread);
    }
  }

  static DEVICE void multiply_and_scale(const Step& step, Place place, Sums& sums) {
    Sums unscaled{};
    Path::multiply(step.stage, place, unscaled);
    UNROLLED for (int i = 0; i < Tile::BANDS; ++i)
      UNROLLED for (int j = 0; j < Tile::STRIPS; ++j)
        UNROLLED for (int s = 0; s < Atom::SUMS; ++s) {
          const f32 scale_a = step.scales_a[i * BAND + place.row + Atom::row(place.lane, s)];
          const f32 scale_b = step.scales_b[j * STRIP + place.column + Atom::column(place.lane, s)];
          sums[i][j].sums[s] += unscaled[i][j].sums[s] * (scale_a * scale_b);
        }
  }

  static DEVICE f32 result(const Shared& shared, int row, int column) {
    const f32* sums = &shared.band[row][column * PAIR];
    if constexpr (PAIR == 2) return silu(sums[0]) * sums[1];
    else return sums[0];
  }

  static DEVICE void store(const Arguments& given, const Shared& shared, Work work, int top, int thread) {
    Out* const out = given.out + work.rows.plane * given.stride_out + work.left;
    ROLLED for (u32 element = thread; element < BAND * WIDTH; element += THREADS) {
      const int row = element / WIDTH, column = element % WIDTH;
      if (top + row >= work.rows.count || column >= work.columns) continue;
      const i64 start = given.groups.row_of_out(work.rows, top + row) * given.ld_out;
      out[start + column] = convert<Out>(result(shared, row, column));
    }
  }

  // A thread takes a row of the band, and adds the tile's share to statistics that the caller has cleared.
  static DEVICE void add_statistics(const Arguments& given, const Shared& shared, Work work, int top,
                                    int thread) {
    ROLLED for (int row = thread; row < least(work.rows.count - top, BAND); row += THREADS) {
      f32 sum = 0, squares = 0;
      ROLLED for (int column = 0; column < work.columns; ++column) {
        const f32 value = result(shared, row, column);
        sum += value;
        squares += value * value;
      }
      const auto add = [&](Statistic to, f32 total) {
        const int row_of_out = given.groups.row_of_out(work.rows, top + row);
        device::atomic_add(to.data + work.rows.plane * to.stride + row_of_out, total / f32(given.n));
      };
      add(given.mean, sum);
      add(given.mean_square, squares);
    }
  }
};

}  // namespace tiles
