// Entering vector opcodes as lambdas on one lane. A lambda's types are those of the operands.
#pragma once

#include "arithmetic.h"

namespace vector {

template <class R, class... A, size_t... i>
void run(auto function, Wave& wave, const Instruction& instruction, R (*)(A...), std::index_sequence<i...>) {
  // With too few operands, the result is the last source too.
  const Source sources[] = {
      Source(wave, instruction, (i + 1) % instruction.operands.size(), i, type_of<A>)...};
  Lanes result;
  for (int lane = 0, lanes = wave.lanes; lane < lanes; lane++)
    result.set(lane, function(sources[i].template get<A>(lane)...));
  write_result(wave, instruction, type_of<R>, result, sizeof...(A));
}

template <class R, class... A> Meaning meaning_of(auto function, R (*signature)(A...)) {
  return [=](Wave& wave, const Instruction& instruction) {
    run(function, wave, instruction, signature, std::index_sequence_for<A...>());
  };
}

template <class R, class... A> constexpr int modifiers_of(R (*)(A...)) {
  return Sdwa | OpSel | ((... && (sizeof(A) == 4)) ? Dpp : 0) | (type_of<R>.is_real ? Clamp : 0);
}

template <class F> void op(const std::string& names, F function) {
  define(names, modifiers_of(signature_of<F>), meaning_of(function, signature_of<F>));
}

// An integer opcode that wraps around, or saturates if it has `clamp`.
template <class T> void clampable(const std::string& names, auto exact) {
  auto wrapping = [=](T a, T b) { return T(exact(i64(a), i64(b))); };
  auto saturating = [=](T a, T b) { return saturated<T>(exact(i64(a), i64(b))); };
  constexpr T (*signature)(T, T) = nullptr;
  Meaning plain = meaning_of(wrapping, signature), clamped = meaning_of(saturating, signature);
  define(names, Sdwa | OpSel | Clamp, [=](Wave& wave, const Instruction& instruction) {
    (instruction.modifiers & Clamp ? clamped : plain)(wave, instruction);
  });
}

// Enters v_cmp_NAME, and v_cmpx_NAME, which also writes EXEC. On RDNA that is all it writes.
template <class A, class B> void comparison(const std::string& name, auto holds) {
  auto compare = [=](Wave& wave, const Instruction& instruction) {
    int first = instruction.operands.size() - 2;
    Source a(wave, instruction, first, 0, type_of<A>), b(wave, instruction, first + 1, 1, type_of<B>);
    u64 result = 0;
    for (int lane = 0; lane < wave.lanes; lane++)
      result |= u64(holds(a.get<A>(lane), b.get<B>(lane))) << lane;
    result &= wave.exec();
    if (first) wave.set_mask(instruction.operands[0], result);
    return result;
  };
  define("v_cmp_" + name, Sdwa, compare);
  define("v_cmpx_" + name, Sdwa, [=](Wave& wave, const Instruction& instruction) {
    wave.set_mask({Operand::Scalar, EXEC}, compare(wave, instruction));
  });
}

template <class T> void comparisons() {
  for_each_comparison<T>(
      [](std::string name, auto holds) { comparison<T, T>(name + "_" + name_of<T>(), holds); });
}

}  // namespace vector
