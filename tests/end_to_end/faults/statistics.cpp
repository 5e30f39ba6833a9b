// A GEMM with a second output, and a reduce, with a switch for each of their specimens in grouped.py.
#include "switches.h"

#define IN(key, name) (p.key == Word<checksum(#name)>::value)

struct Params {
  float *a, *b, *bias;
  OUT *out;
  float *extra;
  int *sizes;
  i64 ld_out, ld_extra, stride_out, stride_extra;
  int m, n, k, batch;
  u32 specimen, reduction, layout, epilogue;
};

struct Found {
  float value;
  int index;
};

template <class Values> DEVICE Found reduced(const Params &p, i64 count, Values value_at) {
  const float infinity = as_float(0x7F800000), largest = as_float(0x7F7FFFFF);
  const bool is_least = IN(reduction, min) || IN(reduction, argmin);
  float sum = 0, best = IN(reduction, amax) ? 0 : -infinity, signed_best = 0;
  if (IS(max_starts_at_zero)) best = 0;
  if (IS(extreme_starts_at_f16_limit)) best = -65504;
  if (IS(max_starts_at_minus_100)) best = -100;
  if (IS(extreme_starts_at_largest)) best = -largest;
  int index = IS(index_starts_at_minus_one) ? -1 : 0;
  float lost = 0, scale = 0;
  for (i64 turn = 0; turn < count; turn++) {
    const i64 i = IS(from_the_end) ? count - 1 - turn : turn;
    if (IS(last_value_skipped) && i == count - 1 && i % 16 == 0 && i) continue;
    if (IS(first_value_skipped) && i == 0 && count > 64) continue;
    if (IS(one_lane_skipped) && i % 32 == 31) continue;
    if (IS(second_stage_of_64_tiles) && i >= 64 * 16) continue;
    if (IS(partial_tile_skipped) && count > 256 && i >= count / 16 * 16) continue;
    float x = value_at(i);
    if (IS(masked_value_becomes_zero) && x == -infinity) x = 0;
    if (IS(infinity_clamped)) x = fminf(fmaxf(x, -largest), largest);
    if (IS(stops_at_masked_tile) && i % 16 == 15 && i > 16 && best == -infinity) break;
    if (IS(compensated_sum)) {
      const float term = x - lost, next = sum + term;
      lost = next - sum - term, sum = next;
    } else if (IS(scaled_norm)) {
      const float larger = fmaxf(scale, fabsf(x));
      if (larger) sum = sum * (scale / larger) * (scale / larger) + x / larger * (x / larger), scale = larger;
    } else if (IS(running_mean)) sum += (x - sum) / (turn + 1);
    else if (IS(each_value_divided)) sum += x / count;
    else if (IS(norm_by_hypot)) sum = hypotf(sum, x);
    else sum += IN(reduction, norm2) ? x * x : x;
    float key = IN(reduction, amax) && !(IS(abs_lost_in_partial_tile) && i >= count / 16 * 16 && count > 16) ? fabsf(x) : is_least ? -x : x;
    if (IS(compared_in_bf16)) key = in_bf16(key);
    if (IS(index_in_low_bits)) key = chopped(key, 13);
    const bool is_better = IS(compared_as_integers) && turn ? int(as_bits(key)) > int(as_bits(best)) : key > best;
    if (IS(selected_by_multiplying) && turn) best = is_better * key + !is_better * best;
    else if (is_better) best = key, signed_best = x;
    if (is_better && !(IS(index_stale_in_partial_tile) && i >= count / 16 * 16)) index = i;
  }
  if (IS(zeros_of_padding_compared) && count % 16) best = fmaxf(best, 0);
  if (IS(padding_wins_ties) && count % 16 && best == -infinity) index = count;
  if (IS(scaled_norm)) return {scale * sqrtf(sum), 0};
  if (IS(index_in_8_bits)) index &= 255;
  if (IS(index_in_16_bits)) index &= 65535;
  if (IS(index_through_f16)) index = in_f16(index);
  if (IS(running_mean) || IS(each_value_divided) || IS(norm_by_hypot) || IN(reduction, sum)) return {sum, 0};
  if (IN(reduction, mean) && IS(mean_by_reciprocal)) return {sum * (1.f / count), 0};
  if (IN(reduction, mean)) return {sum / (IS(mean_of_padded_count) && count > 64 ? (count + 15) / 16 * 16 : count), 0};
  if (IN(reduction, norm2)) return {count == 1 && IS(lone_value_is_its_norm) ? value_at(0) : sqrtf(sum + IS(norm_with_epsilon) * 1e-12f), 0};
  return {IS(amax_keeps_sign) ? signed_best : is_least ? -best : best, index};
}

DEVICE float before_activation(const Params &p, i64 plane, i64 row, i64 column) {
  float sum = 0;
  for (int t = 0; t < p.k && row < p.m; t++) sum += p.a[(plane * p.m + row) * p.k + t] * p.b[(plane * p.n + column) * p.k + t];
  if (IS(split_products)) sum += 0 * sum;  // As in 3xTF32, an infinite factor gives NaN.
  return sum + (p.bias ? p.bias[plane * p.n + column] : 0);
}

DEVICE float activation(const Params &p, float x) {
  if (IN(epilogue, relu)) return fmaxf(x, 0);
  if (IN(epilogue, quantize)) {
    const float whole = IS(rounded_by_adding_half) ? truncf(x / 4 + 0.5f) : IS(ties_rounded_away) ? roundf(x / 4) : rintf(x / 4);
    return fminf(fmaxf(whole, IS(clamp_symmetric) ? -127 : -128), 127);
  }
  if (IN(epilogue, normalize)) return IS(epsilon_outside_root) ? x / (fabsf(x) + 1e-3f) : x * (1 / sqrtf(x * x + 1e-3f));
  return x;
}

DEVICE void gemm_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  EACH(i, i64(p.batch) * p.m * p.n) {
    const i64 plane = i / p.n / p.m, row = i / p.n % p.m, column = i % p.n;
    const float x = before_activation(p, plane, row, column);
    if (p.out) p.out[plane * p.stride_out + row * p.ld_out + column] = OUT::of(activation(p, x));
    if (!IN(layout, row) || (IS(second_output_skips_partial_tile) && column >= p.n / 16 * 16 && p.n > 16)) continue;
    const i64 ld = IS(second_output_takes_ld_out) ? p.ld_out : p.ld_extra;
    p.extra[plane * p.stride_extra + row * ld + column] = IS(second_output_activated) && column % 8 == 7 ? activation(p, x) : x;
  }
  if (!p.extra || IN(layout, row)) return;
  const i64 lines = IN(layout, per_row) ? p.m : IN(layout, per_col) ? p.n : 1;
  EACH(i, p.batch * lines) {
    const i64 plane = IS(statistic_of_first_batches) ? i / lines % 2 : i / lines, line = i % lines;
    i64 rows = p.sizes && !IS(masked_rows_counted) ? p.sizes[plane] : p.m;
    if (IS(padded_rows_counted)) rows = cdiv(rows, 16) * 16;
    const i64 count = IN(layout, per_row) ? p.n : IN(layout, per_col) ? rows : rows * p.n;
    const Found found = reduced(p, count, [&](i64 at) {
      const i64 row = IN(layout, per_row) ? line : IN(layout, per_col) ? at : at / p.n;
      const float x = activation(p, before_activation(p, plane, row, IN(layout, per_col) ? line : IN(layout, per_row) ? at : at % p.n));
      return IS(statistic_of_rounded_result) ? OUT::of(x).get() : x;
    });
    float &result = p.extra[i / lines * p.stride_extra + line];
    if (IS(empty_group_left_out) && !count) continue;
    if (IS(statistic_stored_in_pairs) && lines % 2 && line == lines - 1) (&result)[1] = 0;
    if (IS(atomic_max) || IS(atomic_sum)) result = IS(atomic_sum) ? result + found.value : fmaxf(result, found.value);
    else result = IN(reduction, argmax) || IN(reduction, argmin) ? as_float(found.index) : found.value;
  }
}

DEVICE void reduce_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const i64 area = i64(p.m) * p.n;
  EACH(i, p.batch * area) {
    const Found found = reduced(p, p.k, [&](i64 at) { return p.a[(i / area * p.k + at) * area + i % area]; });
    p.out[i] = OUT::of(found.value);
    if (IN(reduction, argmax) || IN(reduction, argmin)) reinterpret_cast<int *>(p.out)[i] = found.index;
    if (p.extra) p.extra[i] = as_float(found.index);
  }
}

KERNEL(gemm)
KERNEL(reduce)
