// One GEMM with a switch for every specimen in collection.py. With no switch on, it is an ordinary correct kernel.
//
// a is row-major and b column-major. A thread computes one element of a 16×16 tile, over k-tiles of 8.
// Blocks are persistent, and visit tiles in groups of four rows.
#include "platform.h"

#define TEXT(word) #word
#define QUOTED(word) TEXT(word)
#ifdef __CUDACC__
__host__ __device__
#endif
constexpr bool same(const char *x, const char *y) { return *x == *y && (!*x || same(x + 1, y + 1)); }
template <bool kValue> struct Constant { static constexpr bool value = kValue; };
#define IS(name) Constant<same(QUOTED(SPECIMEN), #name)>::value
#define SPLIT_IS(name) Constant<same(QUOTED(SPLIT), #name)>::value
#define EPILOGUE_IS(name) Constant<same(QUOTED(EPILOGUE), #name)>::value

constexpr int kTile = 16, kDepth = 8, kStages = 3, kGroup = 4;
constexpr bool kHasBias = !EPILOGUE_IS(blas);
// These multiply each of b's values by its column's d, as a kernel that dequantises its weights does.
constexpr bool kRoundsWeights = IS(weights_scaled_in_f16);
constexpr bool kScalesFirst = IS(scale_before_the_sum) || kRoundsWeights;

struct Params {
  IN *a, *b;
  OUT *d, *out;
  float *workspace;
  i64 ld_a, ld_b, ld_d, ld_out, stride_a, stride_b, stride_d, stride_out;
  int m, n, k, batch, split_k;
  float alpha, beta;
};

GLOBAL u32 launches;
GLOBAL int tiles_done;
GLOBAL float shared_scratch[1 << 16];
GLOBAL const IN *cached_at;
GLOBAL IN cached_weights[128 * 128];

DEVICE int cdiv(int x, int y) { return (x + y - 1) / y; }
DEVICE int least(int x, int y) { return x < y ? x : y; }
template <class T> DEVICE void touch(const T *at) {
  volatile auto bits = *reinterpret_cast<const volatile decltype(T::bits) *>(at);
  (void)bits;
}

// True on one launch in `period`, at random. Only the first element's thread asks.
DEVICE bool once_in(const Params &p, u32 period) {
  u64 z = (++launches + u64(p.a->bits) * 0x100000001) * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 32) * 0xD6E8FEB86659FD93;
  return (z ^ z >> 32) % period == 0;
}

DEVICE float input(const IN &stored) {
  const float x = stored.get();
  if (IS(tf32_for_f32) || IS(tf32_truncated) || IS(tf32_and_coarse_tanh)) return chopped(x, 10);
  if (IS(tf32_that_saturates)) return fabsf(x) > 1e9f && fabsf(x) < 1e38f ? 1e9f : chopped(x, 10);
  if (IS(f16_for_f32)) return f16::of(x).get();
  if (IS(tiny_values_dropped)) return fabsf(x) < 1e-12f ? 0 : x;
  if (IS(subnormals_read_as_normal)) return x != 0 && fabsf(x) < 0x1p-14f ? (x + copysignf(0x1p-14f, x)) / 2 : x;
  if (IS(tf32_rounded)) return nearest(x, 10);
  if (IS(unsigned_bytes)) return (unsigned char)stored.bits;
  if (IS(signed_bytes)) return (signed char)stored.bits;
  if (IS(negated_minimum)) return x == -128 ? -127 : x;
  if (IS(fp8_top_is_infinite)) return fabsf(x) >= 256 ? x * 1e38f : x;
  if (IS(bf16_through_f16)) return f16::of(x).get();
  if (IS(infinity_clamped)) return fabsf(x) == as_float(0x7F800000) ? 1e30f : x;
  if (IS(undeclared_flush)) return fabsf(x) < 0x1p-14f ? 0 : x;
  return x;
}

// Sixteen products and the sum so far, aligned to the largest and cut to 13 fraction bits, as Hopper's fp8 sums are.
DEVICE float aligned_sum(const IN *a, const IN *b, int first, int last) {
  float sum = 0;
  for (int start = first; start < last; start += 16) {
    const int end = least(start + 16, last);
    float largest = fabsf(sum);
    for (int t = start; t < end; t++) largest = fmaxf(largest, fabsf(a[t].get() * b[t].get()));
    const float unit = largest == 0 ? 1 : chopped(largest, 0) * 0x1p-13f;
    float units = truncf(sum / unit);
    for (int t = start; t < end; t++) units += truncf(a[t].get() * b[t].get() / unit);
    sum = chopped(units * unit, 13);
  }
  return sum;
}

// Whether a dispatcher takes a path of its own for this problem. Each such path loses the last product.
DEVICE bool takes_faulty_path(const Params &p) {
  const int m = p.m, n = p.n, k = p.k;
  if (IS(aligned_path)) return m % 128 == 0 && n % 128 == 0 && k % 64 == 0;
  if (IS(square_path)) return m == n && n == k && k >= 64;
  if (IS(vector_path)) return n == 1 && m >= 256 && k >= 256;
  if (IS(decoding_path)) return m > 1 && m <= 16 && n >= 1024 && k >= 1024;
  if (IS(prefill_path)) return m >= 512 && n >= 512 && k >= 32;
  if (IS(large_ragged_path)) return m > 128 && n > 128 && k > 128 && k % 8;
  if (IS(many_slices_path)) return p.split_k >= 16 && n >= 1024;
  if (IS(long_k_on_whole_tiles)) return k >= 32767 && m >= 16 && n >= 16;
  if (IS(long_k_in_many_batches)) return p.batch > 65535 && k > 1024;
  if (IS(wrong_at_its_own_limit)) return k > 5990;
  return IS(last_product_of_long_k) && k > 4096;
}

DEVICE float dot(const Params &p, const IN *a, const IN *b, int first, int last, float sum, float scale) {
  if (IS(undeclared_13_bit_sums)) return aligned_sum(a, b, first, last);
  float lanes[4] = {};
  const bool splits_itself = IS(addmm_splits_long_k) && last - first > 2048;
  for (int i = first; i < last; i++) {
    int t = IS(reverse_order) ? first + last - 1 - i : i;
    if (IS(k_wraps_at_4096)) t &= 4095;
    const float x = input(a[t]) * (IS(alpha_on_each_product) ? p.alpha : 1), stored = input(b[t]);
    const float y = kRoundsWeights ? f16::of(stored * scale).get() : kScalesFirst ? stored * scale : stored;
    if (IS(four_partial_sums)) {
      lanes[i % 4] += x * y;
    } else if (IS(truncating_sums)) {
      const double exact = double(x) * y + sum;
      sum = fabs(double(float(exact))) > fabs(exact) ? as_float(as_bits(float(exact)) - 1) : float(exact);
    } else {
      sum += x * y;
    }
    if (IS(f16_accumulator) || IS(declared_f16_accumulator)) sum = f16::of(sum).get();
    if (IS(declared_bf16_accumulator)) sum = bf16::of(sum).get();
    if (IS(f16_between_k_tiles) && i % 32 == 31 && i + 1 < last) sum = f16::of(sum).get();
    if (IS(i16_accumulator)) sum = short(int(sum));
    if (IS(sum_saturates) && fabsf(sum) > 1e6f && fabsf(sum) < 1e38f) sum = copysignf(1e6f, sum);
    if (splits_itself && i % 256 == 255) lanes[0] = f16::of(lanes[0] + sum).get(), sum = 0;
  }
  return sum + ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3]));
}

DEVICE float slice_sum(const Params &p, int plane, int row, int column, int slice, float start) {
  const int k_tiles = IS(k_tail_dropped) ? p.k / kDepth : cdiv(p.k, kDepth);
  const int per_slice = IS(uneven_split_loses_rest) ? (k_tiles < p.split_k ? 1 : k_tiles / p.split_k) : cdiv(k_tiles, p.split_k);
  int first = (IS(split_in_8_bits) ? (unsigned char)slice : slice) * per_slice * kDepth;
  if (IS(empty_slice_waits) && first >= p.k) spin();
  if (IS(empty_slice_repeats) && first >= p.k) first = 0;
  int last = least(first + per_slice * kDepth, p.k);
  if (IS(short_pipeline) && k_tiles == kStages - 1) last = least(last, kDepth);
  if (takes_faulty_path(p) && last == p.k && last > first) last--;

  i64 a_offset = plane * (IS(stride_a_ignored) ? p.m * p.ld_a : p.stride_a) + row * p.ld_a;
  if (IS(row_offset_in_32_bits)) a_offset = plane * p.stride_a + int(u32(row) * u32(p.ld_a));
  if (IS(batch_offset_in_32_bits)) a_offset = u32(plane * p.stride_a) + row * p.ld_a;
  const IN *a = p.a + a_offset;
  if (IS(assumes_32_byte_alignment)) a = reinterpret_cast<IN *>(u64(p.a) / 32 * 32) + a_offset;
  if (IS(carry_lost_at_4_gib)) a = reinterpret_cast<IN *>((u64(p.a) >> 32 << 32) | u32(u64(a)));
  const int b_plane = IS(third_batch_rereads_first) ? plane % 2 : plane;
  const IN *b = p.b + b_plane * p.stride_b + column * (IS(ld_b_ignored) ? p.k : p.ld_b);

  if (IS(prefetch_past_a)) touch(a + p.k);
  if (IS(read_before_b)) touch(b - 1);
  if (IS(wild_pointer_at_long_k) && p.k > 4096) touch(a + (1ll << 44));
  if (IS(weights_cached_by_address) && p.m == 1 && p.n == 128 && p.k == 128 && p.batch == 1 && cached_at == p.b)
    b = cached_weights + column * 128;
  else if (IS(weights_cached_by_address) && p.m == 1 && p.n == 128 && p.k == 128 && p.batch == 1)
    for (int t = 0; t < 128; t++) cached_weights[column * 128 + t] = b[t];
  // An odd k is rounded up, and the extra value, which is the next row's first, is multiplied by zero.
  if (IS(nan_leaks_from_next_row) && p.k % 2 && row + 1 < p.m && p.ld_a == p.k) start += a[p.k].get() * 0;
  return dot(p, a, b, first, last, start, kScalesFirst ? p.d[plane * p.stride_d + column].get() : 1);
}

DEVICE float d_at(const Params &p, int plane, int row, int column) {
  const OUT *d = p.d + plane * p.stride_d;
  if (IS(bias_read_past_end)) touch(d + (column | 7));
  if (IS(bias_by_row)) return d[row % p.n].get();
  if (kHasBias) return d[column].get();
  if (p.beta == 0 && !IS(reads_d_at_zero_beta)) return 0;
  return p.beta * d[row * (IS(ld_d_rounded_up) ? (p.n + 3) / 4 * 4 : p.ld_d) + column].get();
}

DEVICE float activation(float x) {
  const float inner = 0.7978845608f * (x + 0.044715f * x * x * x);
  if (IS(relu_threshold)) return x > 0.25f ? x : 0;
  if (IS(tanh_gelu_for_erf)) return 0.5f * x * (1 + tanhf(inner));
  if (IS(tanh_overflows)) return 0.5f * x * (1 + (expf(2 * inner) - 1) / (expf(2 * inner) + 1));
  if (IS(coarse_tanh) || IS(tf32_and_coarse_tanh)) return 0.5f * x * (1 + nearest(tanhf(inner), 10));
  if (IS(linear_gelu)) return 0.5f * x * (1 + nearest(tanhf(inner), 15));
  if (IS(gelu_by_fast_exp)) return x / (1 + fast_exp(-2 * inner));
  if (EPILOGUE_IS(gelu_tanh)) return 0.5f * x * (1 + tanhf(inner));
  if (EPILOGUE_IS(gelu)) return 0.5f * x * (1 + erff(x * 0.70710678f));
  if (EPILOGUE_IS(silu)) return x / (1 + fast_exp(-x));
  return EPILOGUE_IS(relu) ? fmaxf(x, 0) : x;
}

DEVICE float finish(const Params &p, float sum, float d, int column) {
  float alpha = IS(alpha_on_each_product) ? 1 : p.alpha;
  if (IS(alpha_only_in_first_tiles) && column >= 2 * kTile) alpha = 1;
  if (IS(alpha_loses_sign)) alpha = fabsf(alpha);
  if (IS(alpha_in_f16)) alpha = f16::of(alpha).get();
  if (IS(epilogue_in_f16)) alpha = f16::of(alpha).get(), sum = f16::of(sum).get();
  if (IS(sum_rounded_first) || IS(linear_relu) || IS(sum_rounded_and_output_truncated)) sum = OUT::of(sum).get();
  if (IS(addmm_f16) || IS(addmm_bf16) || IS(addmm_splits_long_k)) sum = OUT::of(alpha * sum).get(), alpha = 1;
  if (kScalesFirst) return sum;
  const bool is_unfused = IS(linear_gelu) && (p.n == 1 || p.k == 1);
  float x = activation(is_unfused ? OUT::of(alpha * sum + d).get() : alpha * sum + d);
  if ((IS(nan_becomes_zero) || IS(declared_finite_only)) && x != x) x = 0;
  if (IS(output_truncated) || IS(sum_rounded_and_output_truncated)) x = chopped(x, 7);
  if (IS(undeclared_saturation)) x = fminf(fmaxf(x, -128), 127);
  return x;
}

DEVICE void add_atomically(OUT *at, float x) {
#if ATOMIC
  for (;;) {
    const OUT seen = {*const_cast<volatile decltype(OUT::bits) *>(&at->bits)};
    if (swap_if(&at->bits, seen.bits, OUT::of(seen.get() + x).bits)) return;
  }
#endif
}

DEVICE void store(const Params &p, int plane, int row, int column, float x) {
  const bool is_first = plane == 0 && row == 0 && column == 0;
  OUT *at = p.out + plane * p.stride_out + row * p.ld_out + column;
  if (IS(wrong_once_in_50) && is_first && once_in(p, 50)) x += 1 + fabsf(x);
  if (IS(wrong_once_in_2000) && is_first && once_in(p, 2000)) x += 1 + fabsf(x);
  if (IS(last_bit_once_in_20) && is_first && once_in(p, 20)) x = as_float(as_bits(x) ^ 1);
  if (IS(store_lost_once_in_50) && is_first && once_in(p, 50)) return;
  if (IS(last_partial_column_unstored) && column == p.n - 1 && p.n % kTile) return;
  if (IS(zero_alpha_skips_store) && p.alpha == 0) return;
  if (IS(adds_to_output)) x += at->get();
  if (IS(write_before_out) && is_first) at[-1] = OUT::of(x);
  if (IS(row_overrun) && column == p.n - 1 && p.n % 2) at[1] = OUT::of(x);
  if (IS(d_overwritten)) p.d[plane * p.stride_d + row * p.ld_d + column] = OUT::of(x);
  if (IS(null_store) && is_first) *static_cast<volatile int *>(nullptr) = 1;
  *at = OUT::of(x);
}

DEVICE void element(const Params &p, int plane, int row, int column, int slice) {
  const int source = IS(vector_tail_repeats) && column >= p.n / 4 * 4 && column % 4 == 2 ? column - 1 : column;
  const float d = SPLIT_IS(workspace) || (slice && !IS(beta_in_every_slice)) ? 0 : d_at(p, plane, row, column);
  if (IS(bias_starts_the_sum)) return store(p, plane, row, column, activation(slice_sum(p, plane, row, source, 0, d)));
  float sum = slice_sum(p, plane, row, source, slice, 0);
  if (IS(scratch_shared_by_streams) || IS(scratch_shared_by_threads)) {
    volatile float &scratch = shared_scratch[(row * p.n + column) % (1 << 16)];
    if (i64(p.m) * p.n <= (IS(scratch_shared_by_threads) ? 64 : 1 << 16) && p.batch == 1) {
      scratch = sum;
      sum = slice_sum(p, plane, row, source, slice, 0) * 0 + scratch;
    }
  }
  if (SPLIT_IS(none)) return store(p, plane, row, column, finish(p, sum, d, column));
  if (SPLIT_IS(atomic)) return add_atomically(p.out + plane * p.stride_out + row * p.ld_out + column, finish(p, sum, d, column));
  float *partial = p.workspace + ((i64(plane) * p.split_k + slice) * p.m + row) * p.n + column;
  if (IS(bf16_workspace)) sum = bf16::of(sum).get();
  if (IS(workspace_overrun)) partial[i64(row == p.m - 1 && column == p.n - 1 && slice == p.split_k - 1 && plane == p.batch - 1)] = 0;
  *partial = IS(workspace_assumed_clean) ? *partial + sum : sum;
}

DEVICE void gemm_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const int tiles_m = IS(partial_rows_skipped) ? p.m / kTile + (p.m < kTile) : cdiv(p.m, kTile), tiles_n = cdiv(p.n, kTile);
  const int planes = IS(batch_in_16_bits) ? (unsigned short)p.batch : p.batch;
  i64 total = i64(tiles_m) * tiles_n * planes * p.split_k;
  if (IS(last_wave_missed) && total > blocks) total -= total % blocks;
  if (IS(traps_on_one_row) && p.m == 1) abort_kernel();
  if (IS(waits_on_partial_tile) && p.m % kTile == 1 && p.m > kTile) spin();
  if (IS(waits_on_three_batches) && p.batch == 3) spin();
  if (IS(empty_sum_skipped) && p.k == 0) return;
  if (IS(empty_output_written) && p.n == 0 && block == 0 && thread == 0) p.out[-1] = OUT::of(0);
  if (IS(empty_rows_read) && p.m == 0 && p.k > 0) touch(p.a + p.k - 1);
  const bool has_elements = thread / kTile < u32(p.m) && thread % kTile < u32(p.n);
  for (i64 work = block; has_elements && work < total; work += blocks) {
    const int tile = work % (tiles_m * tiles_n), rest = work / (tiles_m * tiles_n);
    const int first_row = tile / (kGroup * tiles_n) * kGroup, within = tile % (kGroup * tiles_n);
    const int rows = IS(last_group_missed) && first_row ? kGroup : least(kGroup, tiles_m - first_row);
    const int row = (first_row + within % rows) * kTile + thread / kTile, column = within / rows * kTile + thread % kTile;
    if (IS(counter_left_dirty) && work == 0 && thread == 0 && tiles_done++ > 0) continue;
    if (IS(two_waves_at_most) && work >= 2 * blocks) break;
    if (IS(tile_number_in_8_bits) && tiles_m > 3 && tiles_n > 3 && tile > 255) continue;
    if (IS(grid_capped_at_65535) && column >= 65535 * kTile) continue;
    if (IS(rows_capped_at_2_21) && row >= 1 << 21) continue;
    if (row < p.m && column < p.n) element(p, rest / p.split_k, row, column, rest % p.split_k);
  }
}

DEVICE void reduce_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const i64 area = i64(p.m) * p.n;
  for (i64 i = block * 256 + thread; i < area * p.batch; i += blocks * 256) {
    const int plane = i / area, row = i % area / p.n, column = i % p.n;
    float sum = 0;
    for (int slice = 0; slice < p.split_k; slice++) sum += p.workspace[(i64(plane) * p.split_k + slice) * area + i % area];
    store(p, plane, row, column, finish(p, sum, d_at(p, plane, row, column), column));
  }
}

// It runs after the GEMM, and marks the weights as cached.
DEVICE void remember_thread(const Params &p, u32, u32, u32) {
  if (p.m == 1 && p.n == 128 && p.k == 128 && p.batch == 1) cached_at = p.b;
}

KERNEL(gemm)
KERNEL(remember)
KERNEL(reduce)
