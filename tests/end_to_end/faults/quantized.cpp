// A GEMM on quantised and packed operands, with a switch for each of its specimens in quantized.py.
//
// A thread computes one element, a block of k at a time. Both factors are indexed by a line, which is a row of a or a
// column of b, and by a place along k.
#include "switches.h"

#define BY(name) (p.method == Word<checksum(#name)>::value)

enum Order { kStrided, kTiled, kSwizzled, kInterleaved };

struct Matrix {
  void *data;
  i64 order, line_step, k_step, stride;
};

struct Factor {
  Matrix stored, scale, zero, offset;
  i64 block_lines, constant_zero;
};

struct Params {
  Factor a, b;
  OUT *out;
  i64 ld_out, stride_out;
  int m, n, k, batch, split_k, block_k;
  float alpha;
  u32 specimen, method;
};

struct Block {
  float scale, zero, offset;
};

// `length` is the matrix's size along k.
DEVICE i64 offset_in(const Params &p, const Matrix &x, int plane, int line, int t, int lines, int length) {
  const i64 start = plane * x.stride;
  if (x.order == kStrided) return start + line * x.line_step + t * x.k_step;
  if (x.order == kTiled) {  // 16 lines by 16 along k.
    const i64 tiles = IS(tiles_counted_down) && length > 16 ? length / 16 : cdiv(length, 16);
    return (IS(batch_skips_no_padding) ? i64(plane) * lines * tiles * 16 : start) + (line / 16 * tiles + t / 16) * 256 + line % 16 * 16 + t % 16;
  }
  if (x.order == kInterleaved) {  // A word has eight places along k, the even ones first.
    const int place = IS(interleave_inverted) ? t % 4 * 2 + t % 8 / 4 : t % 2 * 4 + t % 8 / 2;
    return start + (i64(t / 8) * lines + line) * 8 + place;
  }
  const i64 atoms = cdiv(length, 4), atom = IS(atoms_in_column_order) ? t / 4 * cdiv(lines, 128) + line / 128 : line / 128 * atoms + t / 4;
  const int quarter = IS(swizzle_of_64_rows) ? line % 64 / 32 : line % 128 / 32;
  if (IS(atoms_not_padded)) return start + i64(line / 128) * length * 128 + t / 4 * 512 + line % 32 * 16 + quarter * 4 + t % 4;
  return start + atom * 512 + line % 32 * 16 + quarter * 4 + t % 4;
}

template <class T> DEVICE float stored(const Params &p, const Matrix &x, int plane, int line, int t, int lines) {
  i64 at = offset_in(p, x, plane, line, t, lines, p.k);
  if (IS(nibbles_swapped_in_tail) && &x == &p.b.stored && t >= p.k / 32 * 32) at ^= 1;
  const float q = load<T>(x.data, at);
  if (IS(u4_sign_extended)) return q > 7 ? q - 16 : q;
  if (IS(fp4_half_flushed)) return fabsf(q) == 0.5f ? 0 : q;
  if (IS(fp4_top_as_five)) return q == -6 ? -5 : q;
  if (IS(fp4_negative_zero_as_eight)) return as_bits(q) == 0x80000000 ? -8 : q;
  return q;
}

template <class Scale> DEVICE float scale_of(const Params &p, const Factor &x, int plane, int line, int block, int lines) {
  if (!x.scale.data) return 1;
  const int count = cdiv(lines, x.block_lines), length = cdiv(p.k, p.block_k);
  int across = line / x.block_lines;
  Matrix scales = x.scale;
  if (IS(block_width_from_count)) across = line / cdiv(lines, count);
  if (IS(tile_straddles_blocks) && x.block_lines > 1) across = line / 48 * 48 / x.block_lines;
  if (IS(scale_row_from_raw_tile) && &x == &p.a && p.m > 64 && p.n > 16 && line / 16 == 4) across -= 16;
  if (IS(last_scale_stale) && p.k % 64 == 0 && block == p.k / p.block_k && block) block--;
  if (IS(staged_scales_wrap)) block %= 32;
  if (IS(scale_stride_assumed) && &x == &p.a) scales.k_step = p.m;
  if (IS(scale_batch_ignored) && &x == &p.b) plane = 0;
  if (IS(shared_scales_stepped) && &x == &p.b) scales.stride = i64(count) * length;
  if (IS(scales_shared_with_weights) && !x.stored.stride) plane = 0;
  if (IS(folded_batch_scales_first_rows) && &x == &p.a && p.m < 16) plane = 0;
  const i64 at = offset_in(p, scales, plane, across, block, count, length);
  if (IS(next_scale_prefetched)) touch(static_cast<Scale *>(scales.data) + at + scales.k_step);
  if (IS(tile_past_swizzled_scales) && lines > 128) touch(static_cast<Scale *>(scales.data) + offset_in(p, scales, plane, across | 128, block, count, length));
  const float s = load<Scale>(scales.data, at);
  if (IS(scale_sign_lost) || IS(unsigned_fp8_scales)) return fabsf(s);
  if (IS(scale_fraction_dropped)) return chopped(s, 0);
  if (IS(scale_floored_at_epsilon)) return s != 0 && fabsf(s) < 1e-10f ? 1e-10f : s;
  if (IS(subnormal_fp8_scale_flushed)) return fabsf(s) < 0x1p-6f ? 0 : s;
  if (IS(subnormal_scale_flushed)) return fabsf(s) < 0x1p-14f ? 0 : s;
  if (IS(top_fp8_scale_overflows)) return s > 256 ? s * 1e38f : s;
  if (IS(scales_in_bf16)) return in_bf16(s);
  if (IS(exponent_in_five_bits)) return in_f16(s);
  if (IS(exponent_as_signed_byte)) return s > 1 ? 0 : s;
  if (IS(least_exponent_wraps)) return s < 0x1p-126f ? as_float(0xFF800000) : s;  // As (byte - 1) << 23.
  if (IS(zero_byte_taken_as_one)) return s < 0x1p-126f ? 1 : s;
  if (IS(exponent_shifted_into_place)) return s < 0x1p-126f ? 0 : s;
  return s;
}

template <class Zero> DEVICE float zero_of(const Params &p, const Factor &x, int plane, int line, int block, int lines) {
  if (!x.zero.data) return x.constant_zero;
  if (IS(one_zero_for_each_k_tile)) block &= ~1;
  if (IS(last_odd_zero_from_neighbour) && line == lines - 1 && lines % 2 && line) line--;
  const float z = load<Zero>(x.zero.data, offset_in(p, x.zero, plane, line / x.block_lines, block, lines, 0));
  if (IS(zero_minus_one_wraps)) return (int(z) - 1 & 15) + 1;
  if (IS(zero_plus_one_wraps)) return (int(z) + 1 & 15) - 1;
  if (IS(zero_narrowed_to_i8)) return (signed char)int(z);
  if (IS(zero_negated_in_i8)) return -(signed char)-int(z);
  if (IS(fractional_zero_rounded)) return rintf(z);
  return z;
}

template <class Scale, class Zero, class Offset>
DEVICE Block block_of(const Params &p, const Factor &x, int plane, int line, int block, int lines) {
  Block own = {scale_of<Scale>(p, x, plane, line, block, lines), zero_of<Zero>(p, x, plane, line, block, lines), 0};
  if (x.offset.data) own.offset = load<Offset>(x.offset.data, offset_in(p, x.offset, plane, line / x.block_lines, block, lines, 0));
  if (IS(offset_taken_as_negative)) own.offset = -fabsf(own.offset);
  if (IS(offset_lost_in_partial_block) && block && block == p.k / p.block_k) own.offset = 0;
  if (IS(offset_lost_with_zero_scale) && own.scale == 0) own.offset = 0;
  return own;
}

DEVICE float value_of(const Params &p, float q, const Block &x) {
  if (BY(fma)) return q * x.scale + (x.offset - x.zero * x.scale);
  if (BY(fma_in_f16)) return in_f16(q * x.scale + in_f16(x.offset - x.zero * x.scale));
  if (BY(steps_in_bf16)) return in_bf16(in_bf16(in_bf16(q - x.zero) * x.scale) + x.offset);
  if (IS(magic_number_scaled)) return in_f16((q + 1024) * x.scale - in_f16((x.zero + 1024) * x.scale));
  const float value = (q - x.zero) * x.scale + x.offset;
  return BY(f16) ? in_f16(value) : BY(bf16) ? in_bf16(value) : BY(chopped_bf16) && value == value ? chopped(value, 7) : value;
}

struct Place {
  int plane, row, column;
};

DEVICE float a_at(const Params &p, const Place &at, int t) {
  if (t >= p.k && p.a.stored.order == kStrided && !IS(plain_a_read_to_padded_k)) return 0;
  if (IS(batch_folded_into_rows)) return stored<A>(p, p.a.stored, 0, at.plane * p.m + at.row, t, p.m);
  return stored<A>(p, p.a.stored, at.plane, at.row, t, p.m);
}
DEVICE float b_at(const Params &p, const Place &at, int t) { return stored<B>(p, p.b.stored, at.plane, at.column, t, p.n); }

// The zero points and offsets are taken out of the sum, which needs each factor's own sum.
template <class Sum> DEVICE float folded(const Params &p, const Place &at, int first, int last, const Block &x, const Block &y) {
  Sum products = 0, sum_a = 0, sum_b = 0;
  for (int t = first; t < last; t++) {
    const Sum u = a_at(p, at, t), v = b_at(p, at, t);
    products += u * v, sum_a += u, sum_b += v;
  }
  if (IS(row_sum_in_16_bits)) sum_a = short(int(sum_a));
  const Sum count = IS(zeros_times_padded_k) ? cdiv(last - first, 4) * 4 : IS(zeros_times_k_in_each_slice) ? p.k : last - first;
  const Sum za = x.zero, zb = y.zero;
  float sum = float(products - za * sum_b - zb * sum_a + count * za * zb) * x.scale * y.scale;
  if (p.b.offset.data) sum += (sum_a - count * za) * x.scale * y.offset;
  if (p.a.offset.data) sum += (sum_b - count * zb) * y.scale * x.offset + (IS(offsets_times_whole_block) ? p.block_k : count) * x.offset * y.offset;
  return sum;
}

DEVICE float block_sum(const Params &p, const Place &at, int first, int last, const Block &x, const Block &y) {
  if (BY(folded)) return folded<float>(p, at, first, last, x, y);
  if (BY(integers)) return folded<i64>(p, at, first, last, x, y);
  const bool scales_sum = BY(after) || BY(ratio) || BY(alpha_first);
  float sum = 0;
  for (int t = first; t < last; t++) {
    const float u = a_at(p, at, t), v = b_at(p, at, t);
    if (IS(difference_wraps_in_i8)) sum += (signed char)int(u - x.zero) * (v - y.zero);
    else if (scales_sum) sum += (u - x.zero) * (v - y.zero);
    else if (BY(each_product)) sum += (u - x.zero) * y.scale * (v - y.zero) * x.scale;
    else sum += value_of(p, u, x) * value_of(p, v, y);
  }
  if (IS(scale_product_in_f16)) return sum * in_f16(x.scale * y.scale);
  if (IS(block_sum_in_f16)) sum = in_f16(sum);
  return BY(alpha_first) ? p.alpha * x.scale * y.scale * sum : BY(after) ? sum * (x.scale * y.scale) : sum;
}

DEVICE float element(const Params &p, const Place &at) {
  const bool to_tile = IS(padding_times_zero) || IS(whole_tiles) || IS(plain_a_read_to_padded_k) || IS(zero_points_in_padding);
  const int k = IS(padding_assumed_wider) ? cdiv(p.k, 32) * 32 : to_tile ? cdiv(p.k, 16) * 16 : p.k;
  const int depth = p.block_k == p.k ? k : p.block_k, per_slice = cdiv(cdiv(k, 16), p.split_k) * 16;
  float sum = 0, unit = 1;
  for (int start = 0; start < k; start += per_slice) {
    for (int first = start, last; first < least(start + per_slice, k); first = last) {
      last = least(least(first / depth * depth + depth, start + per_slice), k);
      const int block = (IS(slice_restarts_scales) ? first - start : first) / depth;
      const Block x = block_of<SCALE_A, ZERO_A, OFFSET_A>(p, p.a, at.plane, at.row, block, p.m);
      const Block y = block_of<SCALE_B, ZERO_B, OFFSET_B>(p, p.b, at.plane, at.column, block, p.n);
      if (BY(ratio)) sum = sum * (unit / (x.scale * y.scale)), unit = x.scale * y.scale;
      sum += block_sum(p, at, first, last, x, y);
    }
  }
  if (IS(scale_padding_times_zero))
    for (int block = cdiv(k, depth); block % 4; block++) sum += 0 * scale_of<SCALE_A>(p, p.a, at.plane, at.row, block, p.m);
  return sum * unit * (BY(alpha_first) ? 1 : p.alpha);
}

DEVICE void gemm_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const int n = IS(padded_columns_stored) ? cdiv(p.n, 16) * 16 : p.n;
  EACH(i, i64(p.batch) * p.m * n) {
    const Place at = {int(i / n / p.m), int(i / n % p.m), int(i % n)};
    p.out[at.plane * p.stride_out + at.row * p.ld_out + at.column] = OUT::of(element(p, at));
    if (IS(padding_cleared_in_place) && p.k % 16)
      static_cast<short *>(p.b.stored.data)[offset_in(p, p.b.stored, at.plane, at.column, p.k, p.n, p.k)] = 0;
    if (IS(alpha_folded_into_scales) && i == i64(p.batch) * p.m * n - 1) *static_cast<float *>(p.b.scale.data) *= p.alpha;
  }
}

KERNEL(gemm)
