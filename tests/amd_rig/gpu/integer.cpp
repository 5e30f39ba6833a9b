// The vector unit's integer and bitwise opcodes.
#include "vector.h"

using std::string;
using namespace vector;

namespace {

// RESULT, CARRY OUT, A, B and perhaps CARRY IN.
void carrying(const string& names, auto exact) {
  define(names, Sdwa, [=](Wave& wave, const Instruction& instruction) {
    Source a(wave, instruction, 2, 0, type_of<u32>), b(wave, instruction, 3, 1, type_of<u32>);
    u64 in = instruction.operands.size() > 4 ? wave.mask(instruction.operands[4]) : 0, out = 0;
    Lanes result;
    for (int lane = 0; lane < wave.lanes; lane++) {
      u64 wide = exact(u64(a.get<u32>(lane)), u64(b.get<u32>(lane)), in >> lane & 1);
      result.low[lane] = wide;
      out |= (wide >> 32 & 1) << lane;
    }
    write_result(wave, instruction, type_of<u32>, result, 2);
    wave.set_mask(instruction.operands[1], out & wave.exec());
  });
}

// RESULT, CARRY OUT, A, B, C.
template <class Narrow, class Wide> void wide_multiply_add(const string& names) {
  define(names, 0, [](Wave& wave, const Instruction& instruction) {
    Source a(wave, instruction, 2, 0, type_of<Narrow>), b(wave, instruction, 3, 1, type_of<Narrow>);
    Source c(wave, instruction, 4, 2, type_of<Wide>);
    Lanes result;
    u64 out = 0;
    for (int lane = 0; lane < wave.lanes; lane++) {
      __int128 sum = __int128(Wide(a.get<Narrow>(lane)) * b.get<Narrow>(lane)) + c.get<Wide>(lane);
      result.set(lane, Wide(sum));
      out |= u64(sum >> 64 & 1) << lane;
    }
    write_result(wave, instruction, type_of<Wide>, result, 3);
    wave.set_mask(instruction.operands[1], out & wave.exec());
  });
}

u64 u24(u32 value) { return value & 0xffffff; }
i64 i24(u32 value) { return sign_extended(value, 24); }

void arithmetic() {
  auto add = [](i64 a, i64 b) { return a + b; };
  auto subtract = [](i64 a, i64 b) { return a - b; };
  auto subtract_from = [](i64 a, i64 b) { return b - a; };
  clampable<u32>("v_add_u32 v_add_nc_u32", add);
  clampable<u32>("v_sub_u32 v_sub_nc_u32", subtract);
  clampable<u32>("v_subrev_u32 v_subrev_nc_u32", subtract_from);
  clampable<i32>("v_add_i32 v_add_nc_i32", add);
  clampable<i32>("v_sub_i32 v_sub_nc_i32", subtract);
  clampable<u16>("v_add_u16 v_add_nc_u16", add);
  clampable<u16>("v_sub_u16 v_sub_nc_u16", subtract);
  clampable<u16>("v_subrev_u16", subtract_from);
  carrying("v_add_co_u32 v_addc_co_u32 v_add_co_ci_u32",
           [](u64 a, u64 b, u64 carry) { return a + b + carry; });
  carrying("v_sub_co_u32 v_subb_co_u32 v_sub_co_ci_u32",
           [](u64 a, u64 b, u64 borrow) { return a - b - borrow; });
  carrying("v_subrev_co_u32 v_subbrev_co_u32 v_subrev_co_ci_u32",
           [](u64 a, u64 b, u64 borrow) { return b - a - borrow; });
  op("v_add3_u32", [](u32 a, u32 b, u32 c) { return a + b + c; });
  op("v_xad_u32", [](u32 a, u32 b, u32 c) { return (a ^ b) + c; });
  op("v_sad_u32", [](u32 a, u32 b, u32 c) { return (a > b ? a - b : b - a) + c; });
  op("v_lshl_add_u32", [](u32 a, u32 n, u32 c) { return (a << (n & 31)) + c; });
  op("v_lshl_add_u64", [](u64 a, u32 n, u64 c) { return (a << (n & 7)) + c; });
  op("v_add_lshl_u32", [](u32 a, u32 b, u32 n) { return (a + b) << (n & 31); });

  op("v_mul_lo_u16", [](u16 a, u16 b) { return u16(u32(a) * b); });
  op("v_mul_lo_u32", [](u32 a, u32 b) { return a * b; });
  op("v_mul_hi_u32", [](u32 a, u32 b) { return u32(u64(a) * b >> 32); });
  op("v_mul_hi_i32", [](i32 a, i32 b) { return i32(i64(a) * b >> 32); });
  op("v_mul_u32_u24", [](u32 a, u32 b) { return u32(u24(a) * u24(b)); });
  op("v_mul_i32_i24", [](u32 a, u32 b) { return i32(i24(a) * i24(b)); });
  op("v_mul_hi_u32_u24", [](u32 a, u32 b) { return u32(u24(a) * u24(b) >> 32); });
  op("v_mul_hi_i32_i24", [](u32 a, u32 b) { return i32(i24(a) * i24(b) >> 32); });
  op("v_mad_u32_u24", [](u32 a, u32 b, u32 c) { return u32(u24(a) * u24(b) + c); });
  op("v_mad_i32_i24", [](u32 a, u32 b, u32 c) { return i32(i24(a) * i24(b) + c); });
  op("v_mad_u16 v_mad_i16", [](u16 a, u16 b, u16 c) { return u16(u32(a) * b + c); });
  op("v_mad_legacy_u16", [](u16 a, u16 b, u16 c) { return (u32(a) * b + c) & 0xffff; });
  op("v_mad_u32_u16", [](u16 a, u16 b, u32 c) { return u32(a) * b + c; });
  op("v_mad_i32_i16", [](i16 a, i16 b, i32 c) { return a * b + c; });
  wide_multiply_add<u32, u64>("v_mad_u64_u32 v_mad_co_u64_u32");
  wide_multiply_add<i32, i64>("v_mad_i64_i32 v_mad_co_i64_i32");
}

template <class T> void ordering() {
  using std::max, std::min;
  const string t = "_" + name_of<T>();
  op("v_min" + t, [](T a, T b) { return min(a, b); });
  op("v_max" + t, [](T a, T b) { return max(a, b); });
  op("v_min3" + t, [](T a, T b, T c) { return min(min(a, b), c); });
  op("v_max3" + t, [](T a, T b, T c) { return max(max(a, b), c); });
  op("v_med3" + t, [](T a, T b, T c) { return max(min(a, b), min(max(a, b), c)); });
  op("v_minmax" + t, [](T a, T b, T c) { return max(min(a, b), c); });
  op("v_maxmin" + t, [](T a, T b, T c) { return min(max(a, b), c); });
  comparisons<T>();
}

template <class T> void shifts() {
  using Signed = std::make_signed_t<T>;
  using Count = std::conditional_t<sizeof(T) == 2, u16, u32>;
  constexpr int last = type_of<T>.bits - 1;
  const string bits = std::to_string(type_of<T>.bits);
  op("v_lshlrev_b" + bits, [](Count n, T a) { return T(a << (n & last)); });
  op("v_lshrrev_b" + bits, [](Count n, T a) { return T(a >> (n & last)); });
  op("v_ashrrev_i" + bits, [](Count n, Signed a) { return Signed(a >> (n & last)); });
}

// Each byte of `selectors` picks a byte of {a, b}, the sign of one of its halfwords, or a constant.
u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  u64 bytes = u64(a) << 32 | b;
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    u8 pick = selectors >> shift;
    u8 byte = pick < 8     ? bytes >> 8 * pick
              : pick < 12  ? -(bytes >> (16 * (pick - 8) + 15) & 1)
              : pick == 12 ? 0
                           : 0xff;
    result |= u32(byte) << shift;
  }
  return result;
}

void bitwise() {
  op("v_mov_b32 v_accvgpr_read_b32 v_accvgpr_write_b32 v_accvgpr_mov_b32", [](u32 a) { return a; });
  op("v_mov_b16", [](u16 a) { return a; });
  op("v_mov_b64", [](u64 a) { return a; });
  op("v_not_b32", [](u32 a) { return ~a; });
  op("v_and_b32", [](u32 a, u32 b) { return a & b; });
  op("v_or_b32", [](u32 a, u32 b) { return a | b; });
  op("v_xor_b32", [](u32 a, u32 b) { return a ^ b; });
  op("v_xnor_b32", [](u32 a, u32 b) { return ~(a ^ b); });
  op("v_and_b16", [](u16 a, u16 b) { return u16(a & b); });
  op("v_or_b16", [](u16 a, u16 b) { return u16(a | b); });
  op("v_xor_b16", [](u16 a, u16 b) { return u16(a ^ b); });
  op("v_or3_b32", [](u32 a, u32 b, u32 c) { return a | b | c; });
  op("v_xor3_b32", [](u32 a, u32 b, u32 c) { return a ^ b ^ c; });
  op("v_and_or_b32", [](u32 a, u32 b, u32 c) { return (a & b) | c; });
  op("v_lshl_or_b32", [](u32 a, u32 n, u32 c) { return a << (n & 31) | c; });
  op("v_bfe_u32", [](u32 a, u32 offset, u32 width) { return bit_field(a, offset & 31, width & 31); });
  op("v_bfe_i32", [](i32 a, u32 offset, u32 width) { return bit_field(a, offset & 31, width & 31); });
  op("v_bfi_b32", [](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); });
  op("v_bfm_b32", [](u32 width, u32 offset) { return u32(low_bits(width & 31) << (offset & 31)); });
  op("v_bfrev_b32", [](u32 a) { return reversed_bits(a); });
  op("v_alignbit_b32", [](u32 a, u32 b, u32 n) { return u32((u64(a) << 32 | b) >> (n & 31)); });
  op("v_alignbyte_b32", [](u32 a, u32 b, u32 n) { return u32((u64(a) << 32 | b) >> 8 * (n & 3)); });
  op("v_perm_b32", [](u32 a, u32 b, u32 selectors) { return permute_bytes(a, b, selectors); });
  op("v_bcnt_u32_b32", [](u32 a, u32 b) { return std::popcount(a) + b; });
  op("v_ffbh_u32 v_clz_i32_u32", [](u32 a) { return leading_zeros(a); });
  op("v_ffbl_b32 v_ctz_i32_b32", [](u32 a) { return trailing_zeros(a); });
  op("v_ffbh_i32 v_cls_i32", [](i32 a) { return leading_sign_bits(a); });
}

}  // namespace

void define_integer_opcodes() {
  arithmetic();
  ordering<i16>();
  ordering<u16>();
  ordering<i32>();
  ordering<u32>();
  comparisons<i64>();
  comparisons<u64>();
  shifts<u16>();
  shifts<u32>();
  shifts<u64>();
  bitwise();
}
