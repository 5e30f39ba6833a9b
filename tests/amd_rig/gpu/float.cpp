// The vector unit's floating-point opcodes. Those that hardware approximates are correctly rounded here.
#include "vector.h"

using std::string;
using namespace vector;

namespace {

// The transcendental unit flushes subnormal f32 values, going in and coming out.
template <class T> T flushed(T value) {
  return sizeof(T) == 4 && std::fpclassify(f32(value)) == FP_SUBNORMAL ? T(0) * value : value;
}

template <class T> void transcendental(const string& name, f64 (*function)(f64)) {
  const string suffix = name + "_" + name_of<T>();
  op("v_" + suffix + " v_s_" + suffix, [=](T a) { return flushed(T(function(flushed(a)))); });
}

// The bit of v_cmp_class's mask that a value falls under.
template <class T> int class_of(T value) {
  constexpr int fraction_bits = sizeof(T) == 2 ? 10 : sizeof(T) == 4 ? 23 : 52;
  if (value != value) return to_bits(value) >> (fraction_bits - 1) & 1;
  u64 magnitude = to_bits(value) & low_bits(type_of<T>.bits - 1);
  int rank = std::isinf(f64(value)) ? 3 : magnitude >> fraction_bits ? 2 : magnitude ? 1 : 0;
  return std::signbit(f64(value)) ? 5 - rank : 6 + rank;
}

template <class T> void arithmetic() {
  using Exponent = std::conditional_t<sizeof(T) == 2, i16, i32>;
  const string t = "_" + name_of<T>();
  op("v_add" + t, [](T a, T b) { return T(a + b); });
  op("v_sub" + t, [](T a, T b) { return T(a - b); });
  op("v_subrev" + t, [](T a, T b) { return T(b - a); });
  op("v_mul" + t, [](T a, T b) { return T(a * b); });
  op("v_fma" + t + " v_fmac" + t + " v_fmaak" + t + " v_fmamk" + t,
     [](T a, T b, T c) { return fused(a, b, c); });
  op("v_min" + t + " v_min_num" + t, [](T a, T b) { return minimum(a, b); });
  op("v_max" + t + " v_max_num" + t, [](T a, T b) { return maximum(a, b); });
  op("v_min3" + t + " v_min3_num" + t, [](T a, T b, T c) { return minimum(minimum(a, b), c); });
  op("v_max3" + t + " v_max3_num" + t, [](T a, T b, T c) { return maximum(maximum(a, b), c); });
  op("v_med3" + t + " v_med3_num" + t, [](T a, T b, T c) { return median(a, b, c); });
  op("v_minmax_num" + t, [](T a, T b, T c) { return maximum(minimum(a, b), c); });
  op("v_maxmin_num" + t, [](T a, T b, T c) { return minimum(maximum(a, b), c); });
  op("v_trunc" + t, [](T a) { return T(trunc(f64(a))); });
  op("v_floor" + t, [](T a) { return T(floor(f64(a))); });
  op("v_ceil" + t, [](T a) { return T(ceil(f64(a))); });
  op("v_rndne" + t, [](T a) { return T(rint(f64(a))); });
  op("v_ldexp" + t, [](T a, Exponent n) { return T(ldexp(f64(a), n)); });
  op("v_frexp_mant" + t, [](T a) {
    int exponent;
    return T(frexp(f64(a), &exponent));
  });
  op("v_frexp_exp_" + name_of<Exponent>() + t,
     [](T a) { return Exponent(std::isfinite(f64(a)) && a != 0 ? ilogb(f64(a)) + 1 : 0); });
  transcendental<T>("rcp", [](f64 a) { return 1 / a; });
  transcendental<T>("rcp_iflag", [](f64 a) { return 1 / a; });
  transcendental<T>("rsq", [](f64 a) { return 1 / sqrt(a); });
  transcendental<T>("sqrt", sqrt);
  transcendental<T>("exp", exp2);
  transcendental<T>("log", log2);
  comparisons<T>();
  comparison<T, u32>("class" + t, [](T a, u32 classes) { return classes >> class_of(a) & 1; });

  // Compilers divide with one fixed sequence, whose result is correctly rounded. Here its last step does it
  // all.
  define("v_div_scale" + t, 0, [](Wave& wave, const Instruction& instruction) {
    Source a(wave, instruction, 2, 0, type_of<T>);
    Lanes result;
    for (int lane = 0; lane < wave.lanes; lane++) result.set(lane, a.get<T>(lane));
    write_result(wave, instruction, type_of<T>, result, 3);
    wave.set_mask(instruction.operands[1], 0);
  });
  op("v_div_fmas" + t, [](T a, T b, T c) { return fused(a, b, c); });
  op("v_div_fixup" + t, [](T, T denominator, T numerator) { return T(numerator / denominator); });
}

template <class To, class From> void conversion() {
  op("v_cvt_" + name_of<To>() + "_" + name_of<From>(), [](From a) {
    if constexpr (type_of<To>.is_real)
      return To(a);
    else
      return saturated<To>(a);
  });
}

template <class A, class B> void conversions_between() {
  conversion<A, B>();
  conversion<B, A>();
}

void conversions() {
  conversions_between<f16, f32>();
  conversions_between<f16, i16>();
  conversions_between<f16, u16>();
  conversions_between<f32, f64>();
  conversions_between<f32, i32>();
  conversions_between<f32, u32>();
  conversions_between<f64, i32>();
  conversions_between<f64, u32>();
  for (int byte = 0; byte < 4; byte++)
    op("v_cvt_f32_ubyte" + std::to_string(byte), [=](u32 a) { return f32(a >> 8 * byte & 0xff); });
  op("v_pack_b32_f16", [](f16 a, f16 b) { return u32(to_bits(a) | to_bits(b) << 16); });
}

}  // namespace

void define_float_opcodes() {
  arithmetic<f16>();
  arithmetic<f32>();
  arithmetic<f64>();
  conversions();
}
