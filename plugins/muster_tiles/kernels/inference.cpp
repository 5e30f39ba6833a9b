// One quantised, shuffled, grouped or gated GEMM. The macros come from packs/inference.yaml.
#include "inference.h"

namespace tiles {

struct Config {
  using Scales = Matrix<SCALE_TYPE, Order::SCALE_ORDER>;
  static constexpr Scaling OF_B = Scaling::SCALED, OF_A = OF_B == Scaling::sums ? OF_B : Scaling::none;
  using OperandA = Operand<Matrix<A_TYPE, Order::along_k>, OF_A, Scales, 1, BLOCK_K>;
  using OperandB = Operand<Matrix<B_TYPE, Order::ORDER_OF_B>, OF_B, Scales, BLOCK_N, BLOCK_K>;
  using Grouped = Groups<Grouping::GROUPS, ROUTES>;
  using Out = OUT_TYPE;
  static constexpr Gate GATING = Gate::GATE;
  static constexpr bool HAS_STATISTICS = STATISTICS;

  // What the plain path's panels and products need.
  using A = FACTOR_TYPE;
  using Acc = f32;
  static constexpr Layout A_ORDER = Layout::row, B_ORDER = Layout::col;
  static constexpr int M = TILE_M, N = TILE_N, K = TILE_K;
  static constexpr int WAVES_DOWN = WAVES, WAVES_ACROSS = WAVES, PIPELINE_DEPTH = 1;
  static constexpr int THREADS = WAVES * WAVES * device::LANES;
  static constexpr bool DIRECT_LOAD = false;
};

using Configured = Inference<Config>;

}  // namespace tiles

KERNEL(gemm, tiles::Configured)
