// MFMA and WMMA: D = A B + C, across a whole wave. Sums are taken in f64 and rounded once.
#include "arithmetic.h"

using std::string;

namespace {

// An 8-bit float with 3 bits of fraction ("fp8") or 2 ("bf8"). gfx942 has the FNUZ formats, gfx1201 OCP's.
f64 from_float8(u8 bits, int fraction_bits) {
  int magnitude = bits & 0x7f, exponent = magnitude >> fraction_bits,
      fraction = bits & low_bits(fraction_bits);
  f64 sign = bits & 0x80 ? -1 : 1;
  if (!is_rdna() && bits == 0x80) return NAN;
  if (is_rdna() && fraction_bits == 3 && magnitude == 0x7f) return NAN;
  if (is_rdna() && fraction_bits == 2 && exponent == 31) return fraction ? NAN : sign * INFINITY;
  int bias = (1 << (6 - fraction_bits)) - is_rdna();
  return sign *
         ldexp(fraction | (exponent > 0) << fraction_bits, std::max(exponent, 1) - bias - fraction_bits);
}

template <int fraction_bits> f64 look_up_float8(u64 bits) {
  static const auto table = [] {
    std::array<f64, 256> values;
    for (int code = 0; code < 256; code++) values[code] = from_float8(code, fraction_bits);
    return values;
  }();
  return table[u8(bits)];
}

struct Format {
  int bits;
  f64 (*decode)(u64);
  u64 (*encode)(f64) = nullptr;
};

constexpr Format F64 = {64, from_bits<f64>, to_bits<f64>};
constexpr Format F32 = {32, [](u64 bits) -> f64 { return from_bits<f32>(bits); },
                        [](f64 x) { return to_bits(f32(x)); }};
constexpr Format XF32 = {32, [](u64 bits) -> f64 { return from_bits<f32>(bits & ~low_bits(13)); }};
constexpr Format F16 = {16, [](u64 bits) -> f64 { return from_bits<f16>(bits); }};
constexpr Format BF16 = {16, [](u64 bits) -> f64 { return from_bits<f32>(bits << 16); }};
constexpr Format FP8 = {8, look_up_float8<3>};
constexpr Format BF8 = {8, look_up_float8<2>};
constexpr Format I32 = {32, [](u64 bits) -> f64 { return i32(bits); },
                        [](f64 x) -> u64 { return u32(i64(x)); }};
constexpr Format I8 = {8, [](u64 bits) -> f64 { return i8(bits); }};

// A lane holds one row of A, or one column of B, C and D. The other index is dealt out to the groups of lanes
// in turn, `run` consecutive values at a time.
struct Layout {
  Format format;
  int size, length, run;

  // Calls visit(lane, register, shift, the lane's own index, the other index) for each element.
  void for_each_element(int lanes, auto visit) const {
    int groups = lanes / size;
    for (int item = 0; item < length / groups; item++)
      for (int group = 0; group < groups; group++) {
        int bit = item * format.bits, other = (item / run * groups + group) * run + item % run;
        for (int own = 0; own < size; own++) visit(group * size + own, bit / 32, bit % 32, own, other);
      }
  }
};

// Indexed by the other index first.
using Matrix = f64[32][32];

void read(const Wave& wave, const Operand& operand, const Layout& layout, Matrix& matrix) {
  const Format& format = layout.format;
  Type type = {format.bits, true, true};
  layout.for_each_element(wave.lanes, [&](int lane, int word, int shift, int own, int other) {
    const Register* registers = &wave.v[operand.index + word];
    u64 bits = operand.kind != Operand::Vector ? wave.scalar(operand, type)
               : format.bits == 64             ? registers[0][lane] | u64(registers[1][lane]) << 32
                                               : registers[0][lane] >> shift;
    matrix[other][own] = format.decode(bits);
  });
}

void write(Wave& wave, const Operand& operand, const Layout& layout, const Matrix& matrix) {
  layout.for_each_element(wave.lanes, [&](int lane, int word, int, int own, int other) {
    Register* registers = &wave.v[operand.index + word];
    u64 bits = layout.format.encode(matrix[other][own]);
    registers[0][lane] = bits;
    if (layout.format.bits == 64) registers[1][lane] = bits >> 32;
  });
}

template <int size> void accumulate(const Matrix& a, const Matrix& b, Matrix& __restrict d, int depth) {
  for (int k = 0; k < depth; k++)
    for (int i = 0; i < size; i++)
      for (int j = 0; j < size; j++) d[i][j] = fma(a[k][i], b[k][j], d[i][j]);
}

// `signs` is what neg_lo must be: on WMMA's integers it says which of A and B are signed.
void multiply(const string& name, int lanes, Layout a_layout, Layout b_layout, Layout d_layout,
              int signs = 0) {
  define(name, signs ? Packing : 0, [=](Wave& wave, const Instruction& instruction) {
    if (wave.lanes != lanes || wave.exec() != low_bits(lanes))
      fatal("`" + instruction.text + "` needs a whole wave");
    if (instruction.neg_lo != signs) fatal("unsigned inputs are not modelled in `" + instruction.text + "`");
    Matrix a, b, d;
    read(wave, instruction.operands[1], a_layout, a);
    read(wave, instruction.operands[2], b_layout, b);
    read(wave, instruction.operands[3], d_layout, d);
    (d_layout.size == 16 ? accumulate<16> : accumulate<32>)(a, b, d, a_layout.length);
    write(wave, instruction.operands[0], d_layout, d);
  });
}

string shape(int size, int k) {
  return std::to_string(size) + "x" + std::to_string(size) + "x" + std::to_string(k);
}

// Both the 16x16xK instruction and, but for f64, the 32x32x(K/2) one.
void mfma(const string& output, const string& input, int k, Format a, Format b, Format d) {
  for (int size = 16; size <= (d.bits == 64 ? 16 : 32); size *= 2, k /= 2) {
    int run = k * size / 64;
    multiply("v_mfma_" + output + "_" + shape(size, k) + "_" + input, 64, {a, size, k, run},
             {b, size, k, run}, {d, size, size, d.bits == 64 ? 1 : 4});
  }
}

void wmma(const string& output, const string& input, int k, Format a, Format b, Format d) {
  int run = a.bits == 16 ? 4 : k / 2;
  multiply("v_wmma_" + output + "_" + shape(16, k) + "_" + input, 32, {a, 16, k, run}, {b, 16, k, run},
           {d, 16, 16, 8}, input.starts_with("iu") ? 0b11 : 0);
}

}  // namespace

void define_matrix_opcodes() {
  mfma("f64", "f64", 4, F64, F64, F64);
  mfma("f32", "f32", 4, F32, F32, F32);
  mfma("f32", "xf32", 8, XF32, XF32, F32);
  mfma("f32", "f16", 16, F16, F16, F32);
  mfma("f32", "bf16", 16, BF16, BF16, F32);
  mfma("f32", "fp8_fp8", 32, FP8, FP8, F32);
  mfma("f32", "bf8_bf8", 32, BF8, BF8, F32);
  mfma("i32", "i8", 32, I8, I8, I32);

  wmma("f32", "f16", 16, F16, F16, F32);
  wmma("f32", "bf16", 16, BF16, BF16, F32);
  wmma("f32", "fp8_fp8", 16, FP8, FP8, F32);
  wmma("f32", "bf8_bf8", 16, BF8, BF8, F32);
  wmma("i32", "iu8", 16, I8, I8, I32);
}
