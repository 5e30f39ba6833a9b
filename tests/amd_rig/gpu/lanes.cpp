// Opcodes that read a lane mask, or move values between lanes.
#include "wave.h"

namespace {

void choose(Wave& wave, const Instruction& instruction) {
  Source a(wave, instruction, 1, 0, type_of<f32>), b(wave, instruction, 2, 1, type_of<f32>);
  u64 condition = wave.mask(instruction.operands[3]);
  Lanes result;
  for (int lane = 0; lane < wave.lanes; lane++)
    result.low[lane] = (condition >> lane & 1 ? b : a).get<u32>(lane);
  write_result(wave, instruction, type_of<u32>, result, 2);
}

// Adds the number of lower lanes that are set in one half of a mask.
template <int first_lane> void count_lower_lanes(Wave& wave, const Instruction& instruction) {
  Source mask(wave, instruction.operands[1], type_of<u32>), base(wave, instruction.operands[2], type_of<u32>);
  Register result;
  for (int lane = 0; lane < wave.lanes; lane++)
    result[lane] =
        std::popcount(u64(mask.get<u32>(lane)) << first_lane & low_bits(lane)) + base.get<u32>(lane);
  write_register(wave, instruction.operands[0].index, result);
}

u32 scalar(const Wave& wave, const Instruction& instruction, int operand) {
  return wave.scalar(instruction.operands[operand], type_of<u32>);
}

void read_lane(Wave& wave, const Instruction& instruction) {
  u32 first_active = wave.exec() ? std::countr_zero(wave.exec()) : 0;
  u32 lane = instruction.operands.size() > 2 ? scalar(wave, instruction, 2) % wave.lanes : first_active;
  wave.set_scalar(instruction.operands[0], wave.v[instruction.operands[1].index][lane], 32);
}

void write_lane(Wave& wave, const Instruction& instruction) {
  wave.v[instruction.operands[0].index][scalar(wave, instruction, 2) % wave.lanes] =
      scalar(wave, instruction, 1);
}

// Each lane reads the lane that its address names. An inactive lane gives 0.
void gather(Wave& wave, const Instruction& instruction) {
  const Register &addresses = wave.v[instruction.operands[1].index],
                 &values = wave.v[instruction.operands[2].index];
  Register result;
  for (int lane = 0; lane < wave.lanes; lane++) {
    u32 from = u32(addresses[lane] + instruction.offset) / 4 % wave.lanes;
    result[lane] = wave.exec() >> from & 1 ? values[from] : 0;
  }
  write_register(wave, instruction.operands[0].index, result);
}

// Each lane reads from the other row of 16, as a nibble of the two scalar sources says.
void cross_rows(Wave& wave, const Instruction& instruction) {
  if (wave.exec() != low_bits(wave.lanes))
    fatal("inactive lanes are not modelled in `" + instruction.text + "`");
  u64 selectors = scalar(wave, instruction, 2) | u64(scalar(wave, instruction, 3)) << 32;
  Register result;
  for (int lane = 0; lane < wave.lanes; lane++)
    result[lane] =
        wave.v[instruction.operands[1].index][((lane & ~15) ^ 16) + (selectors >> 4 * (lane % 16) & 15)];
  write_register(wave, instruction.operands[0].index, result);
}

// Register numbers that M0 is added to.
template <bool is_source> void move_relative(Wave& wave, const Instruction& instruction) {
  u32 target = instruction.operands[0].index + (is_source ? 0 : wave.s[M0]);
  Operand from = instruction.operands[1];
  from.index += is_source ? wave.s[M0] : 0;
  if (target >= AGPR || u32(from.index) >= AGPR) fatal("M0 is out of range in `" + instruction.text + "`");
  Source source(wave, from, type_of<u32>);
  wave.for_active_lanes([&](int lane) { wave.v[target][lane] = source.get<u32>(lane); });
}

}  // namespace

void define_lane_opcodes() {
  define("v_cndmask_b32", Sdwa, choose);
  define("v_mbcnt_lo_u32_b32", 0, count_lower_lanes<0>);
  define("v_mbcnt_hi_u32_b32", 0, count_lower_lanes<32>);
  define("v_readlane_b32 v_readfirstlane_b32", 0, read_lane);
  define("v_writelane_b32", 0, write_lane);
  define("ds_bpermute_b32", Offsets, gather);
  define("v_permlanex16_b32", OpSel, cross_rows);
  define("v_movrels_b32", 0, move_relative<true>);
  define("v_movreld_b32", 0, move_relative<false>);
  ignore("v_nop");
}
