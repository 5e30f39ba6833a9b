// Which rows a block takes, in a batch or in each layout of groups.
#pragma once
#include "types.h"

namespace tiles {

enum class Grouping { none, contiguous, masked, routed };

// Up to a tile of rows that share one B. A block with a `count` of 0 or less has no work.
struct Rows {
  u32 plane, plane_of_b;
  int first, count;
};

template <Grouping GROUPING, int TOP_K> struct Groups {
  // Each group's rows. Masked groups all start at 0, and routed ones are ranges of `sorted`.
  const i32 *starts, *ends;
  const i32* sorted;  // The rows of the output, in the order of their groups.
  i64 count;

  // Tiles count down each batch or group in turn. No tile spans two groups.
  template <int M> DEVICE Rows rows_of(u32 tile, int m) const {
    if constexpr (GROUPING == Grouping::none || GROUPING == Grouping::masked) {
      const u32 plane = tile / cdiv(m, M);
      const int first = tile % cdiv(m, M) * M, end = GROUPING == Grouping::masked ? ends[plane] : m;
      return {plane, plane, first, least(end - first, M)};
    } else {
      ROLLED for (u32 group = 0; group < count; ++group) {
        const int start = starts[group], size = ends[group] - start;
        if (tile < cdiv(size, M)) return {0, group, start + int(tile) * M, least(size - int(tile) * M, M)};
        tile -= cdiv(size, M);
      }
      return {};
    }
  }

  DEVICE int row_of_out(Rows rows, int i) const {
    return GROUPING == Grouping::routed ? sorted[rows.first + i] : rows.first + i;
  }

  DEVICE int row_of_a(Rows rows, int i) const { return row_of_out(rows, i) / TOP_K; }
};

}  // namespace tiles
