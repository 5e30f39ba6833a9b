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

}  // namespace

void define_lane_opcodes() {
  define("v_cndmask_b32", Sdwa, choose);
  define("v_mbcnt_lo_u32_b32", 0, count_lower_lanes<0>);
  define("v_mbcnt_hi_u32_b32", 0, count_lower_lanes<32>);
  define("v_readlane_b32 v_readfirstlane_b32", 0, read_lane);
  define("v_writelane_b32", 0, write_lane);
  ignore("v_nop");
}
