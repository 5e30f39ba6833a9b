// The tile algorithm. A block takes one tile of the output, for one batch and one slice of k. It stages
// panels of A and B in shared memory, and its waves multiply them, one matrix instruction for each "atom".
// How the data move is left to a path, plain.h or tuned.h.
#pragma once
#include "architecture.h"
#include "output.h"

namespace tiles {

// How slices of k are combined: there is only one; they add into the output; or each has a plane of its own.
enum class Split { none, atomic, workspace };

// A block's work: where its tile starts, and its slice's k-tiles.
struct Work {
  u32 batch, plane;
  int row, column, first_k_tile, k_tiles;
};

// A thread's place: its wave's first atom in the tile, and its lane.
struct Place {
  int thread, lane, row, column;
};

template <class Config> struct GemmArguments {
  Input<typename Config::A> a;
  Input<typename Config::B> b;
  i32 m, n, k, slices;
  typename Config::Result output;
};

// The waves lie side by side, and that pattern repeats over the tile. A band is one row of repeats.
template <class Config, class Atom> struct Tiling {
  static constexpr int BAND = Config::WAVES_DOWN * Atom::M, STRIP = Config::WAVES_ACROSS * Atom::N;
  static constexpr int BANDS = Config::M / BAND, STRIPS = Config::N / STRIP;
  static_assert(Config::M % BAND == 0 && Config::N % STRIP == 0 && Config::K % Atom::K == 0,
                "the waves' atoms must fill the tile");

  using Band = typename Atom::C[STRIPS];
  using Sums = Band[BANDS];

  static DEVICE Place place_of(u32 thread) {
    const int wave = thread / device::LANES, lane = thread % device::LANES;
    return {int(thread), lane, wave / Config::WAVES_ACROSS * Atom::M, wave % Config::WAVES_ACROSS * Atom::N};
  }

  // A band's sums go from the lanes' registers to rows in shared memory.
  template <class Acc, int PITCH>
  static DEVICE void spill(const Band& band, Acc (*rows)[PITCH], Place place) {
    UNROLLED for (int j = 0; j < STRIPS; ++j)
      UNROLLED for (int s = 0; s < Atom::SUMS; ++s) {
        const int row = place.row + Atom::row(place.lane, s);
        const int column = j * STRIP + place.column + Atom::column(place.lane, s);
        rows[row][column] = convert<Acc>(typename Atom::Sum(band[j].sums[s]));
      }
  }
};

template <class Config, class Path> struct Gemm {
  static constexpr int THREADS = Config::THREADS;
  static constexpr bool DYNAMIC_SHARED = Path::DYNAMIC_SHARED;
  using Arguments = GemmArguments<Config>;
  using Shared = typename Path::Shared;

  static DEVICE void run(const Arguments& given, Shared& shared, u32 block, u32 thread) {
    const Work work = work_of(given, block);
    const Place place = Path::Tile::place_of(thread);
    typename Path::Tile::Sums sums{};
    Path::accumulate(given, shared, work, place, sums);
    Path::store(given, shared, work, place, sums);
  }

  // Blocks count through tiles, slices and batches. The last slices may be short, or empty.
  // Tiles count down a group of rows, then across, so that those in flight share their panels in the cache.
  static DEVICE Work work_of(const Arguments& given, u32 block) {
    constexpr u32 GROUP = Path::GROUP;
    const u32 across = cdiv(given.n, Config::N), down = cdiv(given.m, Config::M);
    const u32 layer = block / (across * down), tile = block % (across * down);
    const u32 top = tile / (GROUP * across) * GROUP, within = tile % (GROUP * across);
    const u32 height = GROUP == 1 ? 1 : least(down - top, GROUP);

    const u32 slices = Config::SPLIT_MODE == Split::none ? 1 : given.slices, batch = layer / slices;
    const u32 k_tiles = cdiv(given.k, Config::K), share = cdiv(k_tiles, slices);
    const u32 first = least(layer % slices * share, k_tiles);
    return {batch,
            Config::SPLIT_MODE == Split::workspace ? layer : batch,
            int((top + within % height) * Config::M),
            int(within / height * Config::N),
            int(first),
            int(least(share, k_tiles - first))};
  }
};

}  // namespace tiles
