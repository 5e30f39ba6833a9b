// The named epilogues.
#pragma once
#include "architecture.h"

namespace tiles {

enum class Epilogue {
  identity, fastgelu,
  add, add_relu, add_silu, add_fastgelu, bilinear, linear_combination,
  add_add_fastgelu, multiply_multiply, add_multiply, multiply_add,
};

// How many ds an epilogue reads. The lines above hold those of none, one and two.
template <Epilogue E> constexpr int DS = E < Epilogue::add ? 0 : E < Epilogue::add_add_fastgelu ? 1 : 2;

// The exponent is never positive, so that nothing overflows.
DEVICE f32 sigmoid(f32 x) {
  const f32 small = device::exp(x < 0 ? x : -x);
  return (x < 0 ? small : 1) / (1 + small);
}

DEVICE f32 relu(f32 x) { return x < 0 ? 0 : x; }
DEVICE f32 silu(f32 x) { return x * sigmoid(x); }
DEVICE f32 fastgelu(f32 x) { return x * sigmoid(2 * x * (0.035677f * (x * x) + 0.797885f)); }

// `d(i)` reads this element of the ith d.
template <Epilogue E, class T, class Read> DEVICE T apply(T acc, T alpha, T beta, Read d) {
  if constexpr (E == Epilogue::identity) return acc;
  if constexpr (E == Epilogue::fastgelu) return fastgelu(acc);
  if constexpr (E == Epilogue::add) return acc + d(0);
  if constexpr (E == Epilogue::add_relu) return relu(acc + d(0));
  if constexpr (E == Epilogue::add_silu) return silu(acc + d(0));
  if constexpr (E == Epilogue::add_fastgelu) return fastgelu(acc + d(0));
  if constexpr (E == Epilogue::bilinear) return alpha * acc + beta * d(0);
  if constexpr (E == Epilogue::linear_combination)
    return beta == T{} ? alpha * acc : alpha * acc + beta * d(0);
  if constexpr (E == Epilogue::add_add_fastgelu) return fastgelu(acc + d(0) + d(1));
  if constexpr (E == Epilogue::multiply_multiply) return acc * d(0) * d(1);
  if constexpr (E == Epilogue::add_multiply) return (acc + d(0)) * d(1);
  if constexpr (E == Epilogue::multiply_add) return acc * d(0) + d(1);
}

}  // namespace tiles
