// One reduction other than a sum. The macros come from packs/reductions.yaml.
#include "reduction.h"

namespace tiles {

using Configured =
    Reduction<Combine::COMBINE, A_TYPE, A_TYPE, HAS_VALUE, HAS_INDEX, TILE_M, TILE_N, BLOCK_THREADS>;

}  // namespace tiles

KERNEL(reduce, tiles::Configured)
