#include "wave.h"

#include <cmath>

u64 Wave::scalar(const Operand& operand, Type type) const {
  switch (operand.kind) {
    case Operand::Off: return 0;
    case Operand::Scalar: return s[operand.index] | (type.bits == 64 ? u64(s[operand.index + 1]) << 32 : 0);
    case Operand::Inline: return operand.integer;
    case Operand::Literal:
      if (type.bits < 64) return operand.integer;
      // A literal has 32 bits. They are the high half of a double.
      if (type.is_real) return u64(operand.integer) >> 32 ? operand.integer : operand.integer << 32;
      return type.is_signed ? i32(operand.integer) : operand.integer;
    case Operand::Real:
      if (type.bits == 64) return to_bits(operand.real);
      return type.bits == 16 && type.is_real ? to_bits(f16(operand.real)) : to_bits(f32(operand.real));
    default: fatal("a vector register is read as a scalar");
  }
}

void Wave::set_scalar(const Operand& operand, u64 value, int bits) {
  if (operand.kind == Operand::Off) return;
  s[operand.index] = value;
  if (bits == 64) s[operand.index + 1] = value >> 32;
}

Source::Source(const Wave& wave, const Operand& operand, Type type, Field field) {
  bool is_vector = operand.kind == Operand::Vector, is_wide = type.bits == 64;
  if (is_vector && field.bits == 32 && !operand.neg && !operand.abs) {
    low = wave.v[operand.index].data();
    high = wave.v[operand.index + is_wide].data();
    return;
  }
  low = copy.low.data();
  high = copy.high.data();
  u64 constant = is_vector ? 0 : wave.scalar(operand, type);
  if (is_vector)
    copy.low = wave.v[operand.index];
  else
    copy.low.fill(constant);
  if (is_wide && is_vector)
    copy.high = wave.v[operand.index + 1];
  else if (is_wide)
    copy.high.fill(constant >> 32);

  if (field.bits < 32)
    for (u32& word : copy.low) {
      word <<= 32 - field.shift - field.bits;
      word = operand.sext ? i32(word) >> (32 - field.bits) : word >> (32 - field.bits);
    }
  u32 sign = type.bits == 16 ? 0x8000 : 0x80000000;
  u32 kept = operand.abs ? ~sign : ~0u, flipped = operand.neg ? sign : 0;
  if (operand.abs || operand.neg)
    for (u32& word : is_wide ? copy.high : copy.low) word = (word & kept) ^ flipped;
}

static Field field_of(const Instruction& instruction, int operand, int source, Type type) {
  bool is_high = instruction.op_sel >> source & 1 || instruction.operands.at(operand).is_high;
  if (!is_high) return instruction.source_fields[source];
  if (type.bits != 16) fatal("op_sel picks half of a wide operand in `" + instruction.text + "`");
  return {16, 16};
}

Source::Source(const Wave& wave, const Instruction& instruction, int operand, int source, Type type)
    : Source(wave, instruction.operands.at(operand), type, field_of(instruction, operand, source, type)) {
  if (source || !(instruction.modifiers & Dpp)) return;
  if (wave.exec() != low_bits(wave.lanes)) fatal("`" + instruction.text + "` needs a whole wave");
  Register rows;
  for (int lane = 0; lane < MAX_LANES; lane++) rows[lane] = low[lane / 16 * 16 + instruction.broadcast_lane];
  copy.low = rows;
  low = copy.low.data();
}

void write_register(Wave& wave, int index, const Register& values) {
  if (wave.exec() == low_bits(wave.lanes))
    wave.v[index] = values;
  else
    wave.for_active_lanes([&](int lane) { wave.v[index][lane] = values[lane]; });
}

template <class T> static void clamp_to_unit(Lanes& result) {
  for (int lane = 0; lane < MAX_LANES; lane++)
    result.set(lane, T(fmin(fmax(f64(from_bits<T>(result.low[lane] | u64(result.high[lane]) << 32)), 0), 1)));
}

void write_result(Wave& wave, const Instruction& instruction, Type type, Lanes& result, int sources) {
  if (type.is_real && instruction.modifiers & Clamp) {
    if (type.bits == 16) clamp_to_unit<f16>(result);
    if (type.bits == 32) clamp_to_unit<f32>(result);
    if (type.bits == 64) clamp_to_unit<f64>(result);
  }
  const Operand& target = instruction.operands[0];
  if (target.kind != Operand::Vector)
    return wave.set_scalar(target, result.low[0], 32);  // RDNA's v_s_ opcodes.

  Field field = instruction.result_field;
  bool preserve = instruction.preserve_unused;
  if (type.bits == 16 && !(instruction.modifiers & Sdwa)) {
    field = {instruction.op_sel >> sources & 1 || target.is_high ? 16 : 0, 16};
    preserve = is_rdna() || sources == 3;  // CDNA's other 16-bit opcodes clear the high half.
  }
  if (field.bits < 32) {
    u32 selected = low_bits(field.bits) << field.shift;
    for (int lane = 0; lane < wave.lanes; lane++) {
      u32& word = result.low[lane];
      if (instruction.sign_extend_result)
        word = sign_extended(word, field.bits) << field.shift;
      else
        word = (word << field.shift & selected) | (preserve ? wave.v[target.index][lane] & ~selected : 0);
    }
  }
  write_register(wave, target.index, result.low);
  if (type.bits == 64) write_register(wave, target.index + 1, result.high);
}
