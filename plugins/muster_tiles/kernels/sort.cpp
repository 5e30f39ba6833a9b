// Sorts a routed GEMM's rows by their groups. A block takes one group, and each of its threads a slice of the
// rows. The thread's rows go after all those of earlier groups, and after the group's own in earlier slices.
#include "architecture.h"

namespace tiles {

struct Sort {
  static constexpr int THREADS = BLOCK_THREADS;
  static constexpr bool DYNAMIC_SHARED = false;

  struct Arguments {
    const i32* ids;
    i32 *starts, *ends, *sorted;
    i32 rows;
  };

  // For each slice, the rows of earlier groups and of this one.
  struct Shared {
    i32 earlier[THREADS], own[THREADS];
  };

  static DEVICE void run(const Arguments& given, Shared& shared, int group, int thread) {
    const u32 share = cdiv(given.rows, THREADS), first = thread * share;
    const u32 last = least(first + share, u32(given.rows));
    int earlier = 0, own = 0;
    ROLLED for (u32 row = first; row < last; ++row) {
      earlier += given.ids[row] < group;
      own += given.ids[row] == group;
    }
    shared.earlier[thread] = earlier;
    shared.own[thread] = own;
    device::barrier();

    int place = 0;
    ROLLED for (int slice = 0; slice < THREADS; ++slice)
      place += shared.earlier[slice] + (slice < thread ? shared.own[slice] : 0);
    if (thread == 0) given.starts[group] = place;
    ROLLED for (u32 row = first; row < last; ++row)
      if (given.ids[row] == group) given.sorted[place++] = row;
    if (thread == THREADS - 1) given.ends[group] = place;
  }
};

}  // namespace tiles

KERNEL(sort, tiles::Sort)
