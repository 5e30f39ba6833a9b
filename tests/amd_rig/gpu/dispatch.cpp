// Running a kernel: one workgroup after another, and in each one wave after another, from barrier to barrier.
#include <hsa/hsa.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "wave.h"

namespace {

// LLVM's AMDGPUUsage describes it under "Kernel Descriptor".
struct KernelDescriptor {
  u8 sizes[16];
  i64 entry_offset;
  u8 reserved[28];
  u32 resources2;
  u16 properties;
  u16 preloaded_count : 7, preloaded_offset : 9;

  int user_registers() const { return resources2 >> 1 & 31; }
  bool wants_group_id(int axis) const { return resources2 >> (7 + axis) & 1; }
  int lanes() const { return is_rdna() && properties >> 10 & 1 ? 32 : 64; }
};

using Triple = std::array<u32, 3>;

// What registers, LDS and scratch hold before they are written: NaN in most formats.
constexpr u8 JUNK = 0xff;

void execute_indexed(Wave& wave, Instruction& instruction) {
  auto is_plain = [&](size_t i) {
    const Operand& operand = instruction.operands.at(i);
    return operand.kind == Operand::Vector && operand.index < AGPR && operand.count <= 2;
  };
  if (!is_plain(0) || !is_plain(1)) fatal("register indexing is not modelled in `" + instruction.text + "`");
  int &source = instruction.operands[1].index, written = source;
  source += u8(wave.s[M0]);
  (*instruction.meaning)(wave, instruction);
  source = written;
}

void execute(Wave& wave, Instruction& instruction) {
  if (wave.indexes_registers && instruction.text.starts_with("v_")) return execute_indexed(wave, instruction);
  if (!instruction.partner) return (*instruction.meaning)(wave, instruction);
  // Both halves of a dual-issue instruction read before either writes.
  Register &target = wave.v[instruction.operands[0].index], other = target;
  (*instruction.meaning)(wave, instruction);
  std::swap(target, other);
  execute(wave, *instruction.partner);
  target = other;
}

class Dispatch {
 public:
  Dispatch(const hsa_kernel_dispatch_packet_t& packet, const void* queue) : packet(packet) {
    memory.read(packet.kernel_object, &kernel, sizeof kernel);
    entry = packet.kernel_object + kernel.entry_offset;
    // Each bit of the properties asks for one value, of so many registers.
    const std::pair<u64, int> offered[] = {{0, 4},
                                           {(u64)&packet, 2},
                                           {(u64)queue, 2},
                                           {(u64)packet.kernarg_address, 2},
                                           {0, 2},
                                           {0, 2},
                                           {packet.private_segment_size, 1}};
    for (size_t bit = 0; bit < std::size(offered); bit++)
      for (int word = 0; kernel.properties >> bit & 1 && word < offered[bit].second; word++)
        user_registers.push_back(offered[bit].first >> 32 * (word % 2));
    for (int word = 0; word < kernel.preloaded_count; word++)
      memory.read((u64)packet.kernarg_address + 4 * (kernel.preloaded_offset + word),
                  &user_registers.emplace_back(), 4);
    if (kernel.preloaded_count) entry += 256;  // The code before is for firmware that cannot preload.
  }

  void run() {
    Triple grid = {packet.grid_size_x, packet.grid_size_y, packet.grid_size_z};
    Triple full = {packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z};
    auto size = [&](int axis, u32 id) { return std::min(full[axis], grid[axis] - id * full[axis]); };
    for (u32 z = 0; u64(z) * full[2] < grid[2]; z++)
      for (u32 y = 0; u64(y) * full[1] < grid[1]; y++)
        for (u32 x = 0; u64(x) * full[0] < grid[0]; x++)
          run_group({x, y, z}, {size(0, x), size(1, y), size(2, z)});
  }

 private:
  struct Decoded {
    Instruction instruction;
    // The last dispatch that found this code at its address.
    u64 confirmed_by = 0;
    // What ran after it last time, which saves looking that up.
    u64 next_pc = 0;
    Decoded* next = nullptr;
  };
  static inline thread_local std::unordered_map<u64, Decoded> decoded;
  static inline thread_local std::deque<Wave> waves;
  static inline thread_local u64 dispatches = 0;

  const hsa_kernel_dispatch_packet_t& packet;
  const u64 number = ++dispatches;
  KernelDescriptor kernel;
  u64 entry;
  std::vector<u32> user_registers;
  Memory memory;
  std::vector<u8> lds;

  void run_group(Triple id, Triple size) {
    lds.assign(packet.group_segment_size, JUNK);
    size_t count = (size[0] * size[1] * size[2] + kernel.lanes() - 1) / kernel.lanes();
    while (waves.size() < count) memset(&waves.emplace_back().v, JUNK, sizeof(Wave::v));
    for (size_t index = 0; index < count; index++) start(waves[index], index, id, size);
    for (bool at_barrier = true; std::exchange(at_barrier, false);)
      for (size_t index = 0; index < count; index++) at_barrier |= advance(waves[index]);
  }

  void start(Wave& wave, u32 index, Triple id, Triple size) {
    wave.status = Wave::Running;
    wave.pc = entry;
    wave.lanes = kernel.lanes();
    wave.memory = &memory;
    wave.lds = &lds;
    wave.scratch_per_lane = packet.private_segment_size;
    wave.scratch.assign(wave.lanes * wave.scratch_per_lane, JUNK);
    wave.memory_instructions = 0;
    wave.direct_loads.clear();
    wave.indexes_registers = false;

    memset(wave.s, JUNK, sizeof wave.s);
    wave.scc() = 0;
    std::ranges::copy(user_registers, wave.s);
    if (is_rdna()) {
      wave.s[TTMP + 9] = id[0];
      wave.s[TTMP + 7] = id[1] | id[2] << 16;
      wave.s[TTMP + 8] = index << 25;
    } else {
      for (int axis = 0, next = kernel.user_registers(); axis < 3; axis++)
        if (kernel.wants_group_id(axis)) wave.s[next++] = id[axis];
    }
    u32 first = index * wave.lanes, active = std::min<u32>(wave.lanes, size[0] * size[1] * size[2] - first);
    wave.set_scalar({Operand::Scalar, EXEC}, low_bits(active), 64);
    for (u32 item = first; item < first + active; item++)
      wave.v[0][item - first] =
          item % size[0] | item / size[0] % size[1] << 10 | item / size[0] / size[1] << 20;
  }

  // Runs a wave to its next barrier. False if it has ended.
  bool advance(Wave& wave) {
    if (wave.status == Wave::AtBarrier) wave.status = Wave::Running;
    for (Decoded none, *last = &none; wave.status == Wave::Running; last = last->next) {
      if (std::exchange(last->next_pc, wave.pc) != wave.pc || !last->next) last->next = &decoded[wave.pc];
      Instruction& instruction = fetch(*last->next, wave.pc);
      wave.pc += instruction.code.size();
      execute(wave, instruction);
    }
    return wave.status == Wave::AtBarrier;
  }

  Instruction& fetch(Decoded& known, u64 pc) {
    Instruction& instruction = known.instruction;
    if (known.confirmed_by != number) {
      const u8* code = memory.at(pc);
      u64 available = memory.mapping(pc).start + memory.mapping(pc).size - pc;
      if (!known.confirmed_by || memcmp(code, instruction.code.data(), instruction.code.size()))
        instruction = decode(code, available);
      known.confirmed_by = number;
    }
    return instruction;
  }
};

}  // namespace

void run_dispatch(const void* packet, const void* queue) {
  Dispatch(*(const hsa_kernel_dispatch_packet_t*)packet, queue).run();
}
