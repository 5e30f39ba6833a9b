// gfx942's loads and stores through a buffer descriptor, as "Vector Memory Buffer Instructions" in AMD's ISA
// manual describes them. Only raw buffers of whole words are modelled.
#include "wave.h"

using std::string;

namespace {

// The operands end with [OFFSET IN EACH LANE,] DESCRIPTOR, SCALAR OFFSET.
class Buffer {
 public:
  Buffer(const Wave& wave, const Instruction& instruction) : memory(*wave.memory), instruction(instruction) {
    auto last = instruction.operands.rbegin();
    scalar_offset = wave.scalar(last[0], type_of<u32>);
    const u32* descriptor = &wave.s[last[1].index];
    if (last[2].kind == Operand::Vector) lane_offsets = &wave.v[last[2].index];
    base = descriptor[0] | u64(descriptor[1] & 0xffff) << 32;
    size = descriptor[2];
    bool is_swizzled = descriptor[1] >> 31, adds_lane = descriptor[3] >> 23 & 1;
    bool has_format = descriptor[3] >> 15 & 15;
    if (is_rdna() || is_swizzled || adds_lane || !has_format) refuse("the descriptor is not a raw buffer's");
  }

  // One of a lane's words in memory, or null if it is out of range. Each word is checked by itself.
  u32* find(int lane, int word) const {
    u64 offset = u32((lane_offsets ? (*lane_offsets)[lane] : 0) + instruction.offset) + 4ull * word;
    // The manual checks the first byte, without the scalar offset. AMD's emulator checks the last, with it.
    if ((offset < size) != (scalar_offset + offset + 4 <= size)) refuse("a word may or may not be in range");
    if (offset >= size) return nullptr;
    u64 address = base + scalar_offset + offset;
    if (address % 4) refuse("the address is not aligned");
    return (u32*)memory.at(address);
  }

 private:
  Memory& memory;
  const Instruction& instruction;
  const Register* lane_offsets = nullptr;
  u64 base;
  u32 size, scalar_offset;

  [[noreturn]] void refuse(const string& why) const { fatal(why + " in `" + instruction.text + "`"); }
};

// A word that is out of range is read as zero.
void load(Wave& wave, const Instruction& instruction, int words) {
  wave.memory_instructions++;
  Buffer buffer(wave, instruction);
  wave.for_active_lanes([&](int lane) {
    u32 values[4] = {};
    for (int word = 0; word < words; word++)
      if (const u32* found = buffer.find(lane, word)) values[word] = *found;
    if (instruction.modifiers & IntoLds) return wave.load_into_lds(instruction, lane, values[0]);
    for (int word = 0; word < words; word++)
      wave.v[instruction.operands[0].index + word][lane] = values[word];
  });
}

// A word that is out of range is dropped.
void store(Wave& wave, const Instruction& instruction, int words) {
  wave.memory_instructions++;
  Buffer buffer(wave, instruction);
  wave.for_active_lanes([&](int lane) {
    for (int word = 0; word < words; word++)
      if (u32* found = buffer.find(lane, word)) *found = wave.v[instruction.operands[0].index + word][lane];
  });
}

}  // namespace

void define_buffer_opcodes() {
  constexpr int modifiers = Offsets | CachePolicy;
  for (int words = 1; words <= 4; words++) {
    const string width = words == 1 ? "dword" : "dwordx" + std::to_string(words);
    define("buffer_load_" + width, modifiers | (words == 1 ? IntoLds : 0),
           [=](Wave& wave, const Instruction& instruction) { load(wave, instruction, words); });
    define("buffer_store_" + width, modifiers,
           [=](Wave& wave, const Instruction& instruction) { store(wave, instruction, words); });
  }
}
