// One GEMM kernel. The macros come from packs/gemm.yaml.
#include "gemm.h"

namespace tiles {

struct Config {
  using A = A_TYPE;
  using B = B_TYPE;
  using Acc = ACC_TYPE;
  using Result = Output<Epilogue::EPILOGUE, SCALAR_TYPE, D_TYPE, OUT_TYPE>;
  static constexpr Layout A_ORDER = Layout::A_LAYOUT, B_ORDER = Layout::B_LAYOUT;
  static constexpr int M = TILE_M, N = TILE_N, K = TILE_K;
  static constexpr int WAVES_DOWN = WAVES_M, WAVES_ACROSS = WAVES_N, PIPELINE_DEPTH = STAGES;
  static constexpr Split SPLIT_MODE = Split::SPLIT;
  static constexpr bool DIRECT_LOAD = DIRECT;
};

}  // namespace tiles

KERNEL(gemm, tiles::Gemm<tiles::Config>)
