// One GEMM kernel. The macros come from packs/gemm.yaml and tuned.yaml.
#if TUNED
#include "tuned.h"
#define PATH Tuned
#else
#include "plain.h"
#define PATH Plain
#endif

namespace tiles {

struct Config {
  using A = A_TYPE;
  using B = B_TYPE;
  using Acc = ACC_TYPE;
  using Result = Output<Epilogue::EPILOGUE, SCALAR_TYPE, D_TYPE, OUT_TYPE>;
  static constexpr Layout A_ORDER = Layout::A_LAYOUT, B_ORDER = Layout::B_LAYOUT;
  static constexpr int M = TILE_M, N = TILE_N, K = TILE_K;
  static constexpr int WAVES_DOWN = WAVES_M, WAVES_ACROSS = WAVES_N, PIPELINE_DEPTH = STAGES;
  static constexpr int THREADS = WAVES_M * WAVES_N * device::LANES;
  static constexpr Split SPLIT_MODE = Split::SPLIT;
  static constexpr bool DIRECT_LOAD = DIRECT;
};

using Configured = Gemm<Config, PATH<Config>>;

}  // namespace tiles

KERNEL(gemm, tiles::Configured)
