// The scalar unit: arithmetic, comparisons and control flow.
#include "arithmetic.h"

using std::string;

namespace {

// What becomes of SCC.
enum Flag { Kept, NotZero };

template <class R, class... A, size_t... i>
R call(auto function, Wave& wave, const Instruction& instruction, R (*)(A...), std::index_sequence<i...>) {
  // With too few operands, the result is the last source too.
  auto operand = [&](size_t source) {
    return instruction.operands[(source + 1) % instruction.operands.size()];
  };
  return function(from_bits<A>(wave.scalar(operand(i), type_of<A>))...);
}

template <class R, class... A>
void enter(const string& names, Flag flag, auto function, R (*signature)(A...)) {
  define(names, 0, [=](Wave& wave, const Instruction& instruction) {
    R result = call(function, wave, instruction, signature, std::index_sequence_for<A...>());
    wave.set_scalar(instruction.operands[0], to_bits(result), type_of<R>.bits);
    if (flag == NotZero) wave.scc() = result != 0;
  });
}

// An opcode whose result is a function of its sources. The lambda's types are those of the operands.
template <class F> void op(const string& names, Flag flag, F function) {
  enter(names, flag, function, signature_of<F>);
}

// An opcode of two sources that reads or writes SCC in a way of its own.
template <class T> void with_scc(const string& names, T (*function)(T a, T b, u32& scc)) {
  define(names, 0, [=](Wave& wave, const Instruction& instruction) {
    auto source = [&](int index) { return T(wave.scalar(instruction.operands[index], type_of<T>)); };
    wave.set_scalar(instruction.operands[0], function(source(1), source(2), wave.scc()), type_of<T>.bits);
  });
}

void test(const string& names, Type type, std::function<bool(u64, u64)> holds) {
  define(names, 0, [=](Wave& wave, const Instruction& instruction) {
    wave.scc() =
        holds(wave.scalar(instruction.operands[0], type), wave.scalar(instruction.operands[1], type));
  });
}

template <class T> void comparisons() {
  for_each_comparison<T>([](string name, bool (*holds)(T, T)) {
    name += "_" + name_of<T>();
    test("s_cmp_" + name, type_of<T>, [=](u64 a, u64 b) { return holds(from_bits<T>(a), from_bits<T>(b)); });
    if constexpr (std::is_integral_v<T> && sizeof(T) == 4)
      test("s_cmpk_" + name, type_of<T>,
           [=](u64 a, u64 b) { return holds(a, type_of<T>.is_signed ? i16(b) : u16(b)); });
  });
}

template <class T> void bitwise() {
  using Signed = std::make_signed_t<T>;
  constexpr u32 last = type_of<T>.bits - 1;
  const string bits = std::to_string(type_of<T>.bits), b = "_b" + bits;
  const std::pair<string, T (*)(T, T)> logic[] = {
      {"and", [](T a, T b) { return a & b; }},    {"nand", [](T a, T b) { return ~(a & b); }},
      {"or", [](T a, T b) { return a | b; }},     {"nor", [](T a, T b) { return ~(a | b); }},
      {"xor", [](T a, T b) { return a ^ b; }},    {"xnor", [](T a, T b) { return ~(a ^ b); }},
      {"andn2", [](T a, T b) { return a & ~b; }}, {"and_not1", [](T a, T b) { return a & ~b; }},
      {"orn2", [](T a, T b) { return a | ~b; }},  {"or_not1", [](T a, T b) { return a | ~b; }},
  };
  for (auto [name, function] : logic) {
    op("s_" + name + b, NotZero, [function = function](T a, T b) { return function(a, b); });
    define("s_" + name + "_saveexec" + b, 0,
           [function = function](Wave& wave, const Instruction& instruction) {
             const Operand exec = {Operand::Scalar, EXEC};
             T before = wave.scalar(exec, type_of<T>),
               after = function(wave.scalar(instruction.operands[1], type_of<T>), before);
             wave.set_scalar(instruction.operands[0], before, type_of<T>.bits);
             wave.set_scalar(exec, after, type_of<T>.bits);
             wave.scc() = after != 0;
           });
  }
  op("s_mov" + b, Kept, [](T a) { return a; });
  op("s_not" + b, NotZero, [](T a) { return ~a; });
  op("s_brev" + b, Kept, [](T a) { return reversed_bits(a); });
  op("s_lshl" + b, NotZero, [](T a, u32 n) { return a << (n & last); });
  op("s_lshr" + b, NotZero, [](T a, u32 n) { return a >> (n & last); });
  op("s_ashr_i" + bits, NotZero, [](Signed a, u32 n) { return a >> (n & last); });
  op("s_bfe_u" + bits, NotZero, [](T a, u32 field) { return bit_field(a, field & last, field >> 16 & 127); });
  op("s_bfe_i" + bits, NotZero,
     [](Signed a, u32 field) { return bit_field(a, field & last, field >> 16 & 127); });
  op("s_bfm" + b, Kept, [](u32 width, u32 offset) { return T(low_bits(width & last) << (offset & last)); });
  op("s_bitset0" + b, Kept, [](u32 n, T old) { return old & ~(T(1) << (n & last)); });
  op("s_bitset1" + b, Kept, [](u32 n, T old) { return old | T(1) << (n & last); });
  op("s_bcnt1_i32" + b, NotZero, [](T a) { return std::popcount(a); });
  op("s_ff1_i32" + b + " s_ctz_i32" + b, Kept, [](T a) { return trailing_zeros(a); });
  op("s_flbit_i32" + b + " s_clz_i32_u" + bits, Kept, [](T a) { return leading_zeros(a); });
  with_scc<T>("s_cselect" + b, [](T a, T b, u32& scc) { return scc ? a : b; });
  test("s_bitcmp0" + b, type_of<T>, [](u64 a, u64 n) { return !(a >> (n & last) & 1); });
  test("s_bitcmp1" + b, type_of<T>, [](u64 a, u64 n) { return a >> (n & last) & 1; });
}

u32 carried(u64 wide, u32& scc) {
  scc = wide >> 32 != 0;
  return wide;
}

void integers() {
  with_scc<u32>("s_add_u32 s_add_co_u32", [](u32 a, u32 b, u32& scc) { return carried(u64(a) + b, scc); });
  with_scc<u32>("s_sub_u32 s_sub_co_u32", [](u32 a, u32 b, u32& scc) { return carried(u64(a) - b, scc); });
  with_scc<u32>("s_addc_u32 s_add_co_ci_u32",
                [](u32 a, u32 b, u32& scc) { return carried(u64(a) + b + scc, scc); });
  with_scc<u32>("s_subb_u32 s_sub_co_ci_u32",
                [](u32 a, u32 b, u32& scc) { return carried(u64(a) - b - scc, scc); });
  with_scc<i32>("s_add_i32 s_add_co_i32",
                [](i32 a, i32 b, u32& scc) { return scc = __builtin_add_overflow(a, b, &a), a; });
  with_scc<i32>("s_sub_i32 s_sub_co_i32",
                [](i32 a, i32 b, u32& scc) { return scc = __builtin_sub_overflow(a, b, &a), a; });
  with_scc<u32>("s_lshl1_add_u32", [](u32 a, u32 b, u32& scc) { return carried(2 * u64(a) + b, scc); });
  with_scc<u32>("s_lshl2_add_u32", [](u32 a, u32 b, u32& scc) { return carried(4 * u64(a) + b, scc); });
  with_scc<u32>("s_lshl3_add_u32", [](u32 a, u32 b, u32& scc) { return carried(8 * u64(a) + b, scc); });
  with_scc<u32>("s_lshl4_add_u32", [](u32 a, u32 b, u32& scc) { return carried(16 * u64(a) + b, scc); });
  with_scc<i32>("s_min_i32", [](i32 a, i32 b, u32& scc) { return (scc = a < b) ? a : b; });
  with_scc<u32>("s_min_u32", [](u32 a, u32 b, u32& scc) { return (scc = a < b) ? a : b; });
  with_scc<i32>("s_max_i32", [](i32 a, i32 b, u32& scc) { return (scc = a >= b) ? a : b; });
  with_scc<u32>("s_max_u32", [](u32 a, u32 b, u32& scc) { return (scc = a >= b) ? a : b; });
  define("s_addk_i32 s_addk_co_i32", 0, [](Wave& wave, const Instruction& instruction) {
    i32& target = (i32&)wave.s[instruction.operands[0].index];
    wave.scc() = __builtin_add_overflow(target, i16(instruction.operands[1].integer), &target);
  });
  op("s_movk_i32", Kept, [](i16 a) { return i32(a); });
  op("s_mulk_i32", Kept, [](i16 a, i32 old) { return a * old; });
  op("s_mul_i32", Kept, [](u32 a, u32 b) { return a * b; });
  op("s_mul_hi_u32", Kept, [](u32 a, u32 b) { return u32(u64(a) * b >> 32); });
  op("s_mul_hi_i32", Kept, [](i32 a, i32 b) { return i32(i64(a) * b >> 32); });
  op("s_add_nc_u64", Kept, [](u64 a, u64 b) { return a + b; });
  op("s_sub_nc_u64", Kept, [](u64 a, u64 b) { return a - b; });
  op("s_mul_u64", Kept, [](u64 a, u64 b) { return a * b; });
  op("s_abs_i32", NotZero, [](i32 a) { return a < 0 ? -a : a; });
  op("s_sext_i32_i8", Kept, [](u32 a) { return i32(i8(a)); });
  op("s_sext_i32_i16", Kept, [](u32 a) { return i32(i16(a)); });
  op("s_flbit_i32 s_cls_i32", Kept, [](i32 a) { return leading_sign_bits(a); });
  op("s_pack_ll_b32_b16", Kept, [](u32 a, u32 b) { return (a & 0xffff) | b << 16; });
  op("s_pack_lh_b32_b16", Kept, [](u32 a, u32 b) { return (a & 0xffff) | (b & 0xffff0000); });
  op("s_pack_hl_b32_b16", Kept, [](u32 a, u32 b) { return a >> 16 | b << 16; });
  op("s_pack_hh_b32_b16", Kept, [](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); });
}

// Only RDNA has these.
template <class T> void floats() {
  const string t = "_" + name_of<T>();
  op("s_add" + t, Kept, [](T a, T b) { return T(a + b); });
  op("s_sub" + t, Kept, [](T a, T b) { return T(a - b); });
  op("s_mul" + t, Kept, [](T a, T b) { return T(a * b); });
  op("s_min_num" + t, Kept, [](T a, T b) { return minimum(a, b); });
  op("s_max_num" + t, Kept, [](T a, T b) { return maximum(a, b); });
  op("s_fmac" + t + " s_fmaak" + t + " s_fmamk" + t, Kept, [](T a, T b, T c) { return fused(a, b, c); });
  op("s_trunc" + t, Kept, [](T a) { return T(truncf(a)); });
  op("s_floor" + t, Kept, [](T a) { return T(floorf(a)); });
  op("s_ceil" + t, Kept, [](T a) { return T(ceilf(a)); });
  op("s_rndne" + t, Kept, [](T a) { return T(rintf(a)); });
  comparisons<T>();
}

void conversions() {
  op("s_cvt_f32_i32", Kept, [](i32 a) { return f32(a); });
  op("s_cvt_f32_u32", Kept, [](u32 a) { return f32(a); });
  op("s_cvt_i32_f32", Kept, [](f32 a) { return saturated<i32>(a); });
  op("s_cvt_u32_f32", Kept, [](f32 a) { return saturated<u32>(a); });
  op("s_cvt_f16_f32", Kept, [](f32 a) { return f16(a); });
  op("s_cvt_f32_f16", Kept, [](f16 a) { return f32(a); });
  op("s_cvt_hi_f32_f16", Kept, [](u32 a) { return f32(from_bits<f16>(a >> 16)); });
}

void branch(const string& name, bool (*is_taken)(Wave&)) {
  define(name, 0, [=](Wave& wave, const Instruction& instruction) {
    if (is_taken(wave)) wave.pc += 4 * i16(instruction.operands[0].integer);
  });
}

void control_flow() {
  branch("s_branch", [](Wave&) { return true; });
  branch("s_cbranch_scc0", [](Wave& wave) { return wave.scc() == 0; });
  branch("s_cbranch_scc1", [](Wave& wave) { return wave.scc() != 0; });
  branch("s_cbranch_vccz", [](Wave& wave) { return wave.mask(VCC) == 0; });
  branch("s_cbranch_vccnz", [](Wave& wave) { return wave.mask(VCC) != 0; });
  branch("s_cbranch_execz", [](Wave& wave) { return wave.exec() == 0; });
  branch("s_cbranch_execnz", [](Wave& wave) { return wave.exec() != 0; });
  define("s_getpc_b64", 0,
         [](Wave& wave, const Instruction& i) { wave.set_scalar(i.operands[0], wave.pc, 64); });
  define("s_setpc_b64", 0,
         [](Wave& wave, const Instruction& i) { wave.pc = wave.scalar(i.operands[0], type_of<u64>); });
  define("s_swappc_b64", 0, [](Wave& wave, const Instruction& i) {
    wave.set_scalar(i.operands[0], std::exchange(wave.pc, wave.scalar(i.operands[1], type_of<u64>)), 64);
  });
  define("s_barrier s_barrier_wait", 0,
         [](Wave& wave, const Instruction&) { wave.status = Wave::AtBarrier; });
  define("s_endpgm", 0, [](Wave& wave, const Instruction&) { wave.status = Wave::Ended; });
  ignore("s_barrier_signal s_clause s_delay_alu s_nop s_sendmsg s_setprio s_sleep s_wait_alu");
}

// The steady counter ticks at 100 MHz. It is all that a kernel here asks for by message.
void clocks() {
  define("s_memrealtime s_sendmsg_rtn_b64", 0, [](Wave& wave, const Instruction& i) {
    wave.set_scalar(i.operands[0], nanoseconds() / 10, 64);
  });
}

void register_indexing() {
  define("s_set_gpr_idx_on", 0, [](Wave& wave, const Instruction& i) {
    wave.indexes_registers = true;
    u8 index = wave.scalar(i.operands[0], type_of<u32>);
    wave.s[M0] = (wave.s[M0] & ~0xf0ff) | index | i.operands[1].integer << 12;
  });
  define("s_set_gpr_idx_off", 0, [](Wave& wave, const Instruction&) { wave.indexes_registers = false; });
}

}  // namespace

void define_scalar_opcodes() {
  bitwise<u32>();
  bitwise<u64>();
  integers();
  comparisons<i32>();
  comparisons<u32>();
  comparisons<u64>();
  floats<f16>();
  floats<f32>();
  conversions();
  control_flow();
  clocks();
  register_indexing();
}
