// A wavefront's state, and reading and writing operands in it.
#pragma once

#include <array>
#include <deque>
#include <type_traits>

#include "instruction.h"

using f16 = _Float16;
using f32 = float;
using f64 = double;

constexpr int MAX_LANES = 64;
using Register = std::array<u32, MAX_LANES>;

// How an opcode sees an operand.
struct Type {
  int bits;
  bool is_real, is_signed;
};

template <class T>
constexpr Type type_of = {8 * sizeof(T), std::is_floating_point_v<T> || std::is_same_v<T, f16>, T(-1) < T(0)};

template <class T> using Bits =
    std::conditional_t<sizeof(T) == 8, u64, std::conditional_t<sizeof(T) == 4, u32, u16>>;

template <class T> T from_bits(u64 bits) { return std::bit_cast<T>(Bits<T>(bits)); }

template <class T> u64 to_bits(T value) { return std::bit_cast<Bits<T>>(value); }

constexpr u64 low_bits(int count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }

constexpr i64 sign_extended(u64 value, int bits) { return i64(value << (64 - bits)) >> (64 - bits); }

// One dispatch's view of the device's memory.
class Memory {
 public:
  // The mapping that holds an address. Throws PageFault.
  const Mapping& mapping(u64 address) {
    for (const Mapping& known : seen)
      if (known.holds(address, 1)) return known;
    return seen.emplace_back(find_mapping(address));
  }

  u8* at(u64 address) {
    const Mapping& found = mapping(address);
    return found.host + (address - found.start);
  }

  void read(u64 address, void* to, u64 size) { copy<false>(address, (u8*)to, size); }
  void write(u64 address, const void* from, u64 size) { copy<true>(address, (u8*)from, size); }

 private:
  std::vector<Mapping> seen;

  template <bool is_write> void copy(u64 address, u8* data, u64 size) {
    while (size) {
      const Mapping& found = mapping(address);
      u64 offset = address - found.start, part = std::min(size, found.size - offset);
      is_write ? memcpy(found.host + offset, data, part) : memcpy(data, found.host + offset, part);
      address += part, data += part, size -= part;
    }
  }
};

struct Wave {
  enum { Running, AtBarrier, Ended } status;
  // The address of the next instruction.
  u64 pc;
  int lanes;
  u32 s[SCALAR_REGISTERS];
  alignas(64) Register v[VECTOR_REGISTERS];

  Memory* memory;
  std::vector<u8>* lds;
  std::vector<u8> scratch;
  u32 scratch_per_lane;

  // gfx942 counts vector memory instructions, so that s_waitcnt can wait for all but the last few.
  u64 memory_instructions;
  // A direct load into LDS lands only once it is waited for.
  struct DirectLoad {
    u64 number;
    u32 address, value;
  };
  std::deque<DirectLoad> direct_loads;
  // Lane i's word goes to M0 + offset + 4i, whichever lanes are active.
  void load_into_lds(const Instruction& instruction, int lane, u32 value) {
    direct_loads.push_back({memory_instructions, u32(s[M0] + instruction.offset + 4 * lane), value});
  }

  // Whether the low byte of M0 is added to the register number of each vector opcode's first source.
  bool indexes_registers;

  u32& scc() { return s[SCC]; }
  // A scalar register or a pair of them, with one bit for each lane.
  u64 mask(int index) const { return lanes == 64 ? s[index] | u64(s[index + 1]) << 32 : s[index]; }
  u64 mask(const Operand& operand) const {
    return operand.kind == Operand::Scalar ? mask(operand.index) : operand.integer & low_bits(lanes);
  }
  u64 exec() const { return mask(EXEC); }
  void set_mask(const Operand& operand, u64 value) { set_scalar(operand, value, lanes); }

  // The bits of an operand that is the same in all lanes.
  u64 scalar(const Operand&, Type) const;
  void set_scalar(const Operand&, u64 value, int bits);

  void for_active_lanes(auto visit) const {
    for (u64 rest = exec(); rest; rest &= rest - 1) visit(std::countr_zero(rest));
  }
};

// A value of up to 64 bits in every lane.
struct Lanes {
  alignas(64) Register low, high;

  template <class T> void set(int lane, T value) {
    low[lane] = to_bits(value);
    if constexpr (sizeof(T) == 8) high[lane] = to_bits(value) >> 32;
  }
};

// A source operand in every lane, after its modifiers.
class Source {
 public:
  Source(const Wave&, const Operand&, Type, Field = {});
  // Source number `source` of an instruction, which is its operand `operand`.
  Source(const Wave&, const Instruction&, int operand, int source, Type);
  Source(const Source&) = delete;

  template <class T> T get(int lane) const {
    if constexpr (sizeof(T) == 8) return from_bits<T>(low[lane] | u64(high[lane]) << 32);
    return from_bits<T>(low[lane]);
  }

 private:
  const u32 *low, *high;
  Lanes copy;
};

// Writes the active lanes of a register.
void write_register(Wave&, int index, const Register&);
// Writes an instruction's first operand, after its modifiers.
void write_result(Wave&, const Instruction&, Type, Lanes&, int sources);
