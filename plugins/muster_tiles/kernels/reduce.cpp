// One reduce or epilogue kernel. The macros come from packs/reduce.yaml and cutlass_reductions.yaml.
#include "reduce.h"

namespace tiles {

using Result = Output<Epilogue::EPILOGUE, SCALAR_TYPE, D_TYPE, OUT_TYPE>;
using Configured = Reduce<A_TYPE, ACC_TYPE, Result, TILE_M, TILE_N, SUM_WAYS, BLOCK_THREADS>;

}  // namespace tiles

KERNEL(reduce, tiles::Configured)
