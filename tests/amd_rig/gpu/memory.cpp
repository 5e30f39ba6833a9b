// Loads, stores and atomics, on global memory, LDS and scratch. Only a direct load into LDS takes any time.
#include <atomic>

#include "arithmetic.h"

using std::string;

namespace {

// LDS and scratch go by their flat addresses, so one function serves every space.
template <bool is_write> void access(Wave& wave, int lane, u64 address, void* data, u32 size) {
  u64 aperture = address & ~u64(UINT32_MAX), offset = u32(address);
  u8* host;
  if (aperture == LDS_APERTURE) {
    // Beyond the allocation, reads give zero and writes are dropped.
    if (!is_write) memset(data, 0, size);
    if (offset >= wave.lds->size()) return;
    size = std::min<u64>(size, wave.lds->size() - offset);
    host = wave.lds->data() + offset;
  } else if (aperture == SCRATCH_APERTURE) {
    if (offset + size > wave.scratch_per_lane) fatal("an access lies outside the kernel's scratch memory");
    host = wave.scratch.data() + lane * wave.scratch_per_lane + offset;
  } else {
    return is_write ? wave.memory->write(address, data, size) : wave.memory->read(address, data, size);
  }
  is_write ? memcpy(host, data, size) : memcpy(data, host, size);
}

u64 value_in(const Wave& wave, const Operand& operand, int lane) {
  if (operand.kind != Operand::Vector)
    return wave.scalar(operand, operand.count == 2 ? type_of<u64> : type_of<u32>);
  return wave.v[operand.index][lane] | (operand.count == 2 ? u64(wave.v[operand.index + 1][lane]) << 32 : 0);
}

// Gives a lane's flat address. `vector` is the operand that holds its own part of it.
using Space = u64 (*)(const Wave&, const Instruction&, const Operand& vector, int lane);

u64 flat(const Wave& wave, const Instruction& instruction, const Operand& vector, int lane) {
  return value_in(wave, vector, lane) + instruction.offset;
}

u64 global(const Wave& wave, const Instruction& instruction, const Operand& vector, int lane) {
  return flat(wave, instruction, vector, lane) + value_in(wave, instruction.operands.back(), lane);
}

u64 scratch(const Wave& wave, const Instruction& instruction, const Operand& vector, int lane) {
  return SCRATCH_APERTURE + u32(global(wave, instruction, vector, lane));
}

u64 lds(const Wave& wave, const Instruction& instruction, const Operand& vector, int lane) {
  return LDS_APERTURE + u32(flat(wave, instruction, vector, lane));
}

struct Width {
  // As gfx942 spells it after global_load_ and global_store_, and as it is spelt everywhere else.
  string old_load, old_store, load, store;
  u32 bytes;
  bool is_signed = false;
  // For the d16 forms, the half of the register that is meant.
  int shift = -1;
};

const std::vector<Width>& widths() {
  static const auto& all = *new std::vector<Width>{
      {"ubyte", "byte", "u8", "b8", 1},         {"sbyte", "", "i8", "", 1, true},
      {"ushort", "short", "u16", "b16", 2},     {"sshort", "", "i16", "", 2, true},
      {"dword", "dword", "b32", "b32", 4},      {"dwordx2", "dwordx2", "b64", "b64", 8},
      {"dwordx3", "dwordx3", "b96", "b96", 12}, {"dwordx4", "dwordx4", "b128", "b128", 16},
  };
  return all;
}

void load_lane(Wave& wave, int lane, u64 address, int target, const Width& width) {
  u32 words[4] = {};
  access<false>(wave, lane, address, words, width.bytes);
  if (width.is_signed) words[0] = sign_extended(words[0], 8 * width.bytes);
  if (width.shift >= 0)
    words[0] = (words[0] & 0xffff) << width.shift | (wave.v[target][lane] & 0xffff0000 >> width.shift);
  for (u32 i = 0; 4 * i < width.bytes; i++) wave.v[target + i][lane] = words[i];
}

void store_lane(Wave& wave, int lane, u64 address, int source, const Width& width) {
  u32 words[4];
  for (u32 i = 0; 4 * i < width.bytes; i++) words[i] = wave.v[source + i][lane] >> std::max(width.shift, 0);
  access<true>(wave, lane, address, words, width.bytes);
}

void load(const string& names, Space space, Width width) {
  define(names, Offsets | CachePolicy, [=](Wave& wave, const Instruction& i) {
    wave.memory_instructions += space != lds;
    wave.for_active_lanes([&](int lane) {
      load_lane(wave, lane, space(wave, i, i.operands[1], lane), i.operands[0].index, width);
    });
  });
}

void store(const string& names, Space space, Width width) {
  define(names, Offsets | CachePolicy, [=](Wave& wave, const Instruction& i) {
    wave.memory_instructions += space != lds;
    wave.for_active_lanes([&](int lane) {
      store_lane(wave, lane, space(wave, i, i.operands[0], lane), i.operands[1].index, width);
    });
  });
}

Width in_half(Width width, int shift) {
  width.shift = shift;
  return width;
}

void loads_and_stores(const string& prefix, Space space) {
  for (const Width& w : widths()) {
    const string from = " " + prefix + "_load_", to = " " + prefix + "_store_";
    const string half = w.bytes == 2 ? "b16" : w.load;
    load(from + w.old_load + from + w.load, space, w);
    if (!w.is_signed) store(to + w.old_store + to + w.store, space, w);
    if (w.bytes > 2 || (w.bytes == 2 && w.is_signed)) continue;
    load(from + "d16_" + half, space, in_half(w, 0));
    load(from + "d16_hi_" + half, space, in_half(w, 16));
    if (!w.is_signed) store(to + w.old_store + "_d16_hi" + to + "d16_hi_" + w.store, space, in_half(w, 16));
  }
}

// Two values at once, each with its own offset, which counts in steps of `stride` values.
void lds_pairs(const string& old_form, const string& form, const Width& width, u32 stride) {
  auto address = [=](Wave& wave, const Operand& base, int lane, i64 offset) {
    return LDS_APERTURE + u32(wave.v[base.index][lane] + offset * stride * width.bytes);
  };
  const string old_name = old_form + "_" + width.load, name = form + "_" + width.load;
  define("ds_read" + old_name + " ds_load_" + name, Offsets, [=](Wave& wave, const Instruction& i) {
    wave.for_active_lanes([&](int lane) {
      u64 first = address(wave, i.operands[1], lane, i.offset0),
          second = address(wave, i.operands[1], lane, i.offset1);
      load_lane(wave, lane, first, i.operands[0].index, width);
      load_lane(wave, lane, second, i.operands[0].index + width.bytes / 4, width);
    });
  });
  define("ds_write" + old_name + " ds_store_" + name, Offsets, [=](Wave& wave, const Instruction& i) {
    wave.for_active_lanes([&](int lane) {
      store_lane(wave, lane, address(wave, i.operands[0], lane, i.offset0), i.operands[1].index, width);
      store_lane(wave, lane, address(wave, i.operands[0], lane, i.offset1), i.operands[2].index, width);
    });
  });
}

void lds_loads_and_stores() {
  auto reads = [](string form) { return "ds_read_" + form + " ds_load_" + form; };
  auto writes = [](string form) { return "ds_write_" + form + " ds_store_" + form; };
  for (const Width& w : widths()) {
    load(reads(w.load), lds, w);
    if (!w.is_signed) store(writes(w.store), lds, w);
    if (w.bytes <= 2) {
      load(reads(w.load + "_d16"), lds, in_half(w, 0));
      load(reads(w.load + "_d16_hi"), lds, in_half(w, 16));
      if (!w.is_signed) store(writes(w.store + "_d16_hi"), lds, in_half(w, 16));
    } else if (w.bytes <= 8) {
      lds_pairs("2", "2addr", w, 1);
      lds_pairs("2st64", "2addr_stride64", w, 64);
    }
  }
}

void load_into_lds(Wave& wave, const Instruction& instruction) {
  wave.memory_instructions++;
  wave.for_active_lanes([&](int lane) {
    u32 value;
    wave.memory->read(global(wave, instruction, instruction.operands[0], lane), &value, 4);
    wave.load_into_lds(instruction, lane, value);
  });
}

void wait_for_direct_loads(Wave& wave, const Instruction& instruction) {
  u16 counters = *(const u16*)instruction.code.data();
  u64 allowed = (counters & 15) | counters >> 14 << 4;  // vmcnt
  auto& loads = wave.direct_loads;
  for (; !loads.empty() && loads.front().number + allowed <= wave.memory_instructions; loads.pop_front())
    access<true>(wave, 0, LDS_APERTURE + loads.front().address, &loads.front().value, 4);
}

// [OLD VALUE,] ADDRESS, DATA[, BASE]. `update` gets the registers of DATA, which for cmpswap hold two values.
template <class T> void atomic(const string& names, T (*update)(T old, const T* data)) {
  for (auto [prefix, space] : {std::pair<string, Space>{"global", global}, {"flat", flat}}) {
    string spellings;
    for (char c : " " + names) spellings += c == ' ' ? " " + prefix + "_atomic_" : string(1, c);
    define(spellings, Offsets | CachePolicy, [=, space = space](Wave& wave, const Instruction& i) {
      wave.memory_instructions++;
      bool returns = i.operands.size() == (space == global ? 4 : 3);
      wave.for_active_lanes([&](int lane) {
        u64 address = space(wave, i, i.operands[returns], lane);
        if (address % sizeof(T)) fatal("the address is not aligned in `" + i.text + "`");
        const Operand& source = i.operands[returns + 1];
        u32 words[4];
        for (int word = 0; word < source.count; word++) words[word] = wave.v[source.index + word][lane];
        std::atomic_ref<T> target(*(T*)wave.memory->at(address));
        T old = target;
        while (!target.compare_exchange_weak(old, update(old, (const T*)words))) {
        }
        for (size_t word = 0; returns && word < sizeof(T) / 4; word++)
          wave.v[i.operands[0].index + word][lane] = to_bits(old) >> 32 * word;
      });
    });
  }
}

template <class T> void integer_atomics(const string& old_suffix) {
  using Signed = std::make_signed_t<T>;
  auto names = [&](string old_name, string name) {
    return old_name + old_suffix + " " + name + std::to_string(type_of<T>.bits);
  };
  atomic<T>(names("swap", "swap_b"), [](T, const T* data) { return *data; });
  atomic<T>(names("cmpswap", "cmpswap_b"),
            [](T old, const T* data) { return old == data[1] ? data[0] : old; });
  atomic<T>(names("add", "add_u"), [](T old, const T* data) { return old + *data; });
  atomic<T>(names("and", "and_b"), [](T old, const T* data) { return old & *data; });
  atomic<T>(names("or", "or_b"), [](T old, const T* data) { return old | *data; });
  atomic<T>(names("umin", "min_u"), [](T old, const T* data) { return std::min(old, *data); });
  atomic<T>(names("umax", "max_u"), [](T old, const T* data) { return std::max(old, *data); });
  atomic<Signed>(names("smin", "min_i"), [](Signed old, const Signed* data) { return std::min(old, *data); });
  atomic<Signed>(names("smax", "max_i"), [](Signed old, const Signed* data) { return std::max(old, *data); });
}

// Rounds to nearest, with ties to even. Rounding to f32 first changes nothing: it has over twice the bits.
u32 add_bf16(u32 a, u32 b) {
  f32 sum = from_bits<f32>(a << 16) + from_bits<f32>(b << 16);
  u32 bits = to_bits(sum);
  return (sum != sum ? bits : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void float_atomics() {
  atomic<f32>("add_f32", [](f32 old, const f32* data) { return old + *data; });
  atomic<f64>("add_f64", [](f64 old, const f64* data) { return old + *data; });
  atomic<u32>("pk_add_f16", [](u32 old, const u32* data) {
    auto sum = [&](int shift) {
      return u32(to_bits(f16(from_bits<f16>(old >> shift) + from_bits<f16>(*data >> shift))));
    };
    return sum(0) | sum(16) << 16;
  });
  atomic<u32>("pk_add_bf16", [](u32 old, const u32* data) {
    return add_bf16(old, *data) | add_bf16(old >> 16, *data >> 16) << 16;
  });
}

// DATA, BASE, OFFSET.
u64 scalar_address(const Wave& wave, const Instruction& i) {
  return wave.scalar(i.operands[1], type_of<u64>) + wave.scalar(i.operands[2], type_of<u32>) + i.offset;
}

void scalar_load(const string& names, u32 bytes, bool is_signed = false) {
  define(names, Offsets | CachePolicy, [=](Wave& wave, const Instruction& i) {
    u64 address = scalar_address(wave, i);
    u32* target = &wave.s[i.operands[0].index];
    *target = 0;
    wave.memory->read(address & -u64(std::min(bytes, 4u)), target, bytes);
    if (is_signed) *target = sign_extended(*target, 8 * bytes);
  });
}

void scalar_store(Wave& wave, const Instruction& i) {
  wave.memory->write(scalar_address(wave, i) & -4, &wave.s[i.operands[0].index], 4);
}

// Counts down, and goes to DATA from 0 or from above DATA.
void scalar_decrement(Wave& wave, const Instruction& i) {
  std::atomic_ref<u32> target(*(u32*)wave.memory->at(scalar_address(wave, i) & -4));
  u32 old = target, limit = wave.s[i.operands[0].index];
  while (!target.compare_exchange_weak(old, old == 0 || old > limit ? limit : old - 1)) {
  }
}

}  // namespace

void define_memory_opcodes() {
  loads_and_stores("global", global);
  loads_and_stores("flat", flat);
  loads_and_stores("scratch", scratch);
  lds_loads_and_stores();
  define("global_load_lds_dword", Offsets | CachePolicy, load_into_lds);
  integer_atomics<u32>("");
  integer_atomics<u64>("_x2");
  float_atomics();
  for (const Width& w : widths())
    scalar_load("s_load_" + w.old_load + " s_load_" + w.load, w.bytes, w.is_signed);
  scalar_load("s_load_dwordx8 s_load_b256", 32);
  scalar_load("s_load_dwordx16 s_load_b512", 64);
  define("s_store_dword", Offsets | CachePolicy, scalar_store);
  define("s_atomic_dec", Offsets, scalar_decrement);  // With glc it would return the old value.
  define_without_operands("s_waitcnt", wait_for_direct_loads);
  ignore(
      "s_wait_loadcnt s_wait_storecnt s_wait_dscnt s_wait_kmcnt s_wait_loadcnt_dscnt s_wait_storecnt_dscnt");
  ignore("s_wait_expcnt s_wait_samplecnt s_wait_bvhcnt buffer_inv buffer_wbl2 global_inv global_wb");
}
