// GEMMs whose operands a kernel of their own prepares, and a complex one. quantized.py names their specimens.
#include "switches.h"

struct Params {
  void *a, *b;
  f16 *scale_a, *scale_b;
  unsigned char *values, *metadata;
  void *out;
  int m, n, k, batch;
  u32 specimen;
};

// As ggml's Q8_0: an f16 scale, and then 32 bytes. A last, partial block is filled up with zeros.
struct Block {
  f16 scale;
  signed char values[32];
};

DEVICE void pack_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const int length = cdiv(p.k, 32);
  signed char *b = static_cast<signed char *>(p.b);
  EACH(i, i64(IS(packer_ignores_batch) ? least(p.batch, 2) : p.batch) * p.n * length) {
    Block &own = reinterpret_cast<Block *>(p.values)[i];
    const int first = i % length * 32;
    own.scale = p.scale_b[i];
    for (int t = 0; t < 32; t++) {
      const i64 at = i / length * p.k + first + t;
      if (IS(packer_reads_whole_blocks)) touch(b + at);
      if (first + t < p.k) own.values[t] = b[at];
      else if (!IS(packer_leaves_tail) && !IS(tail_masked)) own.values[t] = 0;
      if (IS(packer_flips_signs_in_place) && first + t < p.k) b[at] ^= 0x80;
    }
    if (IS(packer_pads_to_pairs) && length % 2 && i == i64(p.batch) * p.n * length - 1) (&own)[1].scale = {0};
  }
}

DEVICE void blocks_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const int length = cdiv(p.k, 32);
  EACH(i, i64(p.batch) * p.m * p.n) {
    const i64 row = i / p.n, column = row / p.m * p.n + i % p.n;
    const signed char *a = static_cast<signed char *>(p.a) + row * p.k;
    Block *own = reinterpret_cast<Block *>(p.values) + column * length;
    if (IS(pair_of_columns_read) && i % p.n % 2 == 0) touch(own + 2 * length - 1);
    if (IS(blocks_assumed_aligned) && u64(p.values) % 32) own = reinterpret_cast<Block *>(p.values + 2) + column * length;
    float sum = 0;
    for (int g = 0; g < (IS(odd_block_dropped) && length > 1 ? length & ~1 : length); g++) {
      int dot = 0, pair = 0;
      for (int t = 0; t < (IS(tail_masked) ? least(32, p.k - g * 32) : 32); t++) {
        // The last activation is repeated, since the weights past it are zeros.
        const int u = a[least(g * 32 + t, p.k - 1)], v = own[g].values[t];
        if (IS(pairs_saturate)) pair += (v + 128) * u, dot -= 128 * u;  // The instruction wants one unsigned factor.
        else pair += IS(sign_moved_to_minimum) && v < 0 ? -v * (signed char)-u : u * v;
        if (t % 2 == 0 && (IS(pairs_saturate) || IS(pairs_of_bytes))) continue;
        dot += IS(pairs_saturate) ? -least(-least(pair, 32767), 32768) : pair, pair = 0;
      }
      const float scale_a = p.scale_a[row * length + g].get(), scale_b = own[g].scale.get();
      sum += IS(pairs_of_bytes) ? dot * scale_b * scale_a : dot * (scale_a * scale_b);
    }
    static_cast<float *>(p.out)[i] = sum;
    if (IS(blocks_used_as_scratch) && i == i64(p.batch) * p.m * p.n - 1 && p.m == 1) own->values[0] ^= 1;
  }
}

DEVICE bool is_kept(const Params &p, f16 x) {
  if (IS(negative_zero_kept)) return x.bits != 0;
  if (IS(small_values_pruned)) return !(fabsf(x.get()) < 1e-3f);
  if (IS(nan_pruned)) return fabsf(x.get()) > 0;
  return x.get() != 0;
}

// Each four of a become two values, and a byte with their places.
DEVICE void compress_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  EACH(i, i64(p.batch) * p.m * p.k / 4) {
    const f16 *four = static_cast<f16 *>(p.a) + 4 * i;
    f16 *two = reinterpret_cast<f16 *>(p.values) + 2 * i;
    int places[2] = {2, 3}, count = 0;
    for (int t = 0; t < 4 && count < 2; t++)
      if (is_kept(p, four[t])) places[count++] = t;
    if (IS(empty_group_skipped) && !count) continue;
    if (count == 1 && places[0] == 3 && !IS(lone_last_value_doubled)) places[0] = 0;
    if (IS(outer_pair_misplaced) && count == 2 && places[0] == 0 && places[1] == 3) places[1] = 2;
    for (int j = 0; j < 2; j++) two[j] = is_kept(p, four[places[j]]) ? four[places[j]] : f16{0};
    p.metadata[i] = places[0] | places[1] << 2;
  }
}

DEVICE void sparse_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  const int length = p.k / 4;
  EACH(i, i64(p.batch) * p.m * p.n) {
    const i64 row = i / p.n, column = row / p.m * p.n + i % p.n;
    const f16 *b = static_cast<f16 *>(p.b) + column * p.k, *values = reinterpret_cast<f16 *>(p.values) + row * length * 2;
    const unsigned char *places = p.metadata + row * length;
    if (IS(metadata_read_in_whole_tiles)) touch(places + (length - 1 | 31));
    float sum = 0;
    for (int g = 0; g < length; g++) {
      const int both = places[IS(metadata_stale_in_tail) && length > 16 && g >= length / 16 * 16 ? g - 16 : g];
      for (int j = 0; j < 2; j++)
        if (!IS(zeros_skipped) || values[2 * g + j].get() != 0) sum += values[2 * g + j].get() * b[4 * g + (both >> 2 * j & 3)].get();
    }
    static_cast<float *>(p.out)[i] = sum;
  }
}

DEVICE void complex_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  EACH(i, i64(p.batch) * p.m * p.n) {
    const i64 row = i / p.n, column = row / p.m * p.n + i % p.n;
    const double *a = static_cast<double *>(p.a) + 2 * row * p.k, *b = static_cast<double *>(p.b) + 2 * column * p.k;
    double reals = 0, imaginaries = 0, mixed = 0;
    for (int t = 0; t < 2 * p.k; t += 2) {
      const double imaginary = IS(conjugated_in_tail) && p.k > 8 && t / 2 >= p.k / 8 * 8 ? -b[t + 1] : b[t + 1];
      reals += a[t] * b[t], imaginaries += a[t + 1] * imaginary;
      mixed += IS(three_products) ? (a[t] + a[t + 1]) * (b[t] + imaginary) : a[t] * imaginary + a[t + 1] * b[t];
    }
    if (IS(three_products)) mixed = mixed - reals - imaginaries;
    static_cast<double *>(p.out)[2 * i] = reals - imaginaries;
    static_cast<double *>(p.out)[2 * i + 1] = IS(imaginary_part_in_f32) ? float(mixed) : mixed;
  }
}

KERNEL(pack)
KERNEL(blocks)
KERNEL(compress)
KERNEL(sparse)
KERNEL(complex)
