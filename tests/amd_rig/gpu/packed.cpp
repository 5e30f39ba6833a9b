// Opcodes that work on two values in each lane, or that mix f16 and f32.
#include "arithmetic.h"

using std::string;

namespace {

// One half of a source, as op_sel and neg_lo pick it for the result's low half, or their partners for the
// high one.
template <class T>
Source half_of(const Wave& wave, const Instruction& instruction, int source, bool for_high) {
  Operand operand = instruction.operands[source + 1];
  bool is_high = (for_high ? instruction.op_sel_hi : instruction.op_sel) >> source & 1;
  operand.neg = (for_high ? instruction.neg_hi : instruction.neg_lo) >> source & 1;
  if constexpr (sizeof(T) == 2) return Source(wave, operand, type_of<T>, {is_high ? 16 : 0, 16});
  if (is_high && operand.count)
    operand.index++;
  else if (is_high)
    operand = {.neg = operand.neg};  // A constant fills only the low half.
  return Source(wave, operand, type_of<T>);
}

template <class T, class... A, size_t... i>
void run(auto function, Wave& wave, const Instruction& instruction, std::index_sequence<i...>) {
  Register halves[2];
  for (bool for_high : {false, true}) {
    const Source sources[] = {half_of<T>(wave, instruction, i, for_high)...};
    for (int lane = 0; lane < wave.lanes; lane++)
      halves[for_high][lane] = to_bits(function(sources[i].template get<T>(lane)...));
  }
  int target = instruction.operands[0].index;
  if constexpr (sizeof(T) == 2)
    for (int lane = 0; lane < wave.lanes; lane++) halves[0][lane] |= halves[1][lane] << 16;
  else
    write_register(wave, target + 1, halves[1]);
  write_register(wave, target, halves[0]);
}

template <class T, class... A> void enter(const string& names, auto function, T (*)(A...)) {
  define(names, OpSel | Packing, [=](Wave& wave, const Instruction& instruction) {
    run<T>(function, wave, instruction, std::index_sequence_for<A...>());
  });
}

template <class F> void packed(const string& names, F function) { enter(names, function, signature_of<F>); }

// Each source is an f32 or, where op_sel_hi says so, the f16 that op_sel picks. `shift` places an f16 result.
template <class Result> void mixed(const string& name, int shift) {
  define(name, OpSel | Packing, [=](Wave& wave, const Instruction& instruction) {
    f64 values[3][MAX_LANES];
    for (int i = 0; i < 3; i++) {
      bool is_half = std::max(instruction.op_sel_hi, 0) >> i & 1;
      Field field = is_half ? Field{instruction.op_sel >> i & 1 ? 16 : 0, 16} : Field{};
      Source source(wave, instruction.operands[i + 1], is_half ? type_of<f16> : type_of<f32>, field);
      for (int lane = 0; lane < wave.lanes; lane++)
        values[i][lane] = is_half ? source.get<f16>(lane) : source.get<f32>(lane);
    }
    wave.for_active_lanes([&](int lane) {
      u32& target = wave.v[instruction.operands[0].index][lane];
      Result result = fused<f32>(values[0][lane], values[1][lane], values[2][lane]);
      target = (target & ~(low_bits(type_of<Result>.bits) << shift)) | to_bits(result) << shift;
    });
  });
}

// The low half comes from the first source and the high half from the second. op_sel picks both.
void move_pair(Wave& wave, const Instruction& instruction) {
  Source low = half_of<u32>(wave, instruction, 0, false), high = half_of<u32>(wave, instruction, 1, false);
  Lanes result;
  for (int lane = 0; lane < wave.lanes; lane++)
    result.set(lane, low.get<u32>(lane) | u64(high.get<u32>(lane)) << 32);
  write_result(wave, instruction, type_of<u64>, result, 2);
}

template <class T> void floats() {
  const string t = "_" + name_of<T>();
  packed("v_pk_add" + t, [](T a, T b) { return T(a + b); });
  packed("v_pk_mul" + t, [](T a, T b) { return T(a * b); });
  packed("v_pk_fma" + t, [](T a, T b, T c) { return fused(a, b, c); });
}

}  // namespace

void define_packed_opcodes() {
  floats<f16>();
  floats<f32>();
  packed("v_pk_min_f16 v_pk_min_num_f16", [](f16 a, f16 b) { return minimum(a, b); });
  packed("v_pk_max_f16 v_pk_max_num_f16", [](f16 a, f16 b) { return maximum(a, b); });
  packed("v_pk_add_u16 v_pk_add_i16", [](u16 a, u16 b) { return u16(a + b); });
  packed("v_pk_sub_u16 v_pk_sub_i16", [](u16 a, u16 b) { return u16(a - b); });
  packed("v_pk_mul_lo_u16", [](u16 a, u16 b) { return u16(u32(a) * b); });
  packed("v_pk_lshlrev_b16", [](u16 n, u16 a) { return u16(a << (n & 15)); });
  packed("v_pk_lshrrev_b16", [](u16 n, u16 a) { return u16(a >> (n & 15)); });
  packed("v_pk_ashrrev_i16", [](i16 n, i16 a) { return i16(a >> (n & 15)); });
  define("v_pk_mov_b32", OpSel | Packing, move_pair);
  mixed<f32>("v_fma_mix_f32", 0);
  mixed<f16>("v_fma_mixlo_f16", 0);
  mixed<f16>("v_fma_mixhi_f16", 16);
}
