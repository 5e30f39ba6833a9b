// Grouped and gated GEMMs, with a switch for each of their specimens in grouped.py.
//
// A thread owns a column, and walks over the groups in tiles of 16 rows. Scales cover 16 along k, and 16 columns of b.
#include "switches.h"

#define LAYOUT(name) (p.layout == Word<checksum(#name)>::value)
#define GATE(name) (p.gate == Word<checksum(#name)>::value)

constexpr int kTile = 16;

struct Params {
  float *a, *b, *scale_a, *scale_b, *bias, *weights, *out;
  // The groups' offsets, sizes or ids, as the layout has it.
  int *table, *sorted;
  i64 stride_b, ld_out;
  int m, n, k, groups, max_group_size, top_k;
  float alpha;
  u32 specimen, layout, gate;
};

DEVICE float dot(const Params &p, i64 row, int group, int column, bool is_second) {
  const int width = p.gate > 1 ? 2 * p.n : p.n, blocks = cdiv(p.k, 16);
  i64 start = group * p.stride_b;
  if (IS(group_stride_assumed)) start = i64(group) * width * p.k;
  if (IS(group_offset_in_32_bits)) start = u32(start);
  const float *a = p.a + row * p.k, *b = p.b + start + i64(column) * p.k;
  const int across = IS(second_half_starts_a_block) && is_second ? p.n / 16 + (column - p.n) / 16 : column / 16;
  const int scaled_group = IS(scales_of_first_group_in_tail) && column >= width / 16 * 16 ? 0 : group;
  const i64 scaled_row = IS(token_scale_by_slot) ? row / p.top_k : row;
  float sum = 0;
  for (int t = 0; t < (IS(second_sum_drops_tail) && is_second && p.k > 16 ? p.k / 16 * 16 : p.k); t++) {
    const float scale = p.scale_a ? p.scale_a[scaled_row * blocks + t / 16] * p.scale_b[(i64(scaled_group) * cdiv(width, 16) + across) * blocks + t / 16] : 1;
    sum += a[t] * b[t] * scale;
  }
  return sum;
}

DEVICE float gated(const Params &p, i64 row, int group, int j) {
  int first = GATE(interleaved) ? 2 * j : j, second = GATE(interleaved) ? 2 * j + 1 : p.n + j;
  if (IS(second_half_after_whole_pairs) && p.n > 1) second = p.n / 2 * 2 + j;
  if (IS(pairs_swapped_in_odd_tail) && j == p.n - 1 && p.n % 2 && j) first++, second--;
  if (IS(second_half_read_in_tiles)) touch(p.b + group * p.stride_b + i64(p.n + (j | 15)) * p.k);
  float gate = p.alpha * dot(p, row, group, first, false), up = dot(p, row, group, second, true);
  if (IS(alpha_on_both_sums)) up *= p.alpha;
  if (IS(sums_in_bf16)) gate = in_bf16(gate), up = in_bf16(up);
  if (IS(gate_clamped_below)) gate = fmaxf(gate, GATE(interleaved) ? -7 : -10);
  if (GATE(interleaved)) {  // As in gpt-oss.
    gate = fminf(gate, 7);
    up = fminf(IS(lower_clamp_missing) ? up : fmaxf(up, -7), 7);
    return gate / (1 + fast_exp(-1.702f * gate)) * (up + 1);
  }
  if (IS(sigmoid_cut_off)) return gate < -10 ? 0 : gate / (1 + expf(-gate)) * up;
  if (IS(silu_overflows)) return gate * expf(gate) / (1 + expf(gate)) * up;
  if (IS(product_before_sigmoid)) return gate * up * (0.5f + 0.5f * tanhf(gate / 2));
  return gate / (1 + expf(-gate)) * up;
}

DEVICE void compute(const Params &p, i64 source, i64 row, int group, int j) {
  if (IS(group_in_8_bits)) group &= 255;
  if (IS(group_in_9_bits)) group &= 511;
  float x = p.gate > 1 ? gated(p, source, group, j) : dot(p, source, group, j, false);
  if (p.bias) x += p.bias[i64(IS(bias_stale_after_one_row) && group && p.table[group] - p.table[group - 1] == 1 ? group - 1 : group) * p.n + j];
  if (p.weights) x *= p.weights[IS(weight_of_first_slot) ? source * p.top_k : row];
  p.out[row * p.ld_out + j] = x;
}

DEVICE void contiguous(const Params &p, int j) {
  for (int turn = 0; turn < p.groups; turn++) {
    const int g = IS(tile_spills_into_next_group) ? p.groups - 1 - turn : turn, first = p.table[g];
    int size = p.table[g + 1] - first, group = g;
    if (IS(next_group_prefetched)) touch(p.table + g + 2);
    if (IS(stops_at_empty_group) && !size && first) break;
    // A scheduler steps to the next group with `if`, where it needs `while`.
    if (IS(one_empty_group_skipped) && g > 1 && p.table[g - 2] == first) group--;
    if (IS(leading_empty_group_taken) && !first) group = 0;
    if (IS(scan_of_one_warp) && g >= 32 && p.table[g / 32 * 32] == first) continue;
    if (IS(whole_last_tile_masked) && size > kTile && size % kTile == 0) size -= kTile;
    if (IS(tiles_for_twice_the_mean)) size = least(size, cdiv(2 * cdiv(p.m, p.groups), kTile) * kTile);
    if (IS(tiles_from_largest_group_rounded_down) && p.max_group_size > kTile) size = least(size, p.max_group_size / kTile * kTile);
    if (IS(tiles_from_largest_group)) size = least(size, p.max_group_size);
    if (IS(group_size_in_16_bits)) size &= 65535;
    if (IS(tile_spills_into_next_group)) size = least(cdiv(size, kTile) * kTile, p.m - first);
    if (IS(lone_group_taken_as_first) && size == p.m && p.m > kTile) group = 0;
    for (int row = first; row < first + size; row++) compute(p, row, row, group, j);
  }
}

// Groups start at whole tiles, so the first row of a tile tells its group.
DEVICE void aligned(const Params &p, int j) {
  for (int first = 0; first < p.m; first += kTile) {
    const int last = least(first + kTile, p.m), id = p.table[IS(id_from_last_row) ? last - 1 : first];
    if (id < 0 && !IS(padding_tile_takes_id) && !IS(padding_tile_takes_first_group)) continue;
    if (IS(padding_ends_the_work) && first && p.table[first - 1] < 0 && p.table[first - kTile] + 1 < id) break;
    for (int row = first; row < last; row++) compute(p, row, row, id < 0 && IS(padding_tile_takes_first_group) ? 0 : id, j);
  }
}

DEVICE void masked(const Params &p, int j) {
  int total = 0;
  for (int g = 0; g < p.groups; g++) total += p.table[g];
  if (IS(traps_without_rows) && !total) abort_kernel();
  for (int g = 0; g < p.groups; g++) {
    int size = p.table[g];
    if (IS(mask_ignored)) size = p.m;
    if (IS(whole_tiles_of_rows) || IS(whole_tiles_within_m)) size = cdiv(size, kTile) * kTile;
    if (IS(whole_tiles_within_m)) size = least(size, p.m);
    if (IS(full_group_taken_as_empty) && p.groups > 1) size %= p.m;
    if (IS(size_of_previous_group) && g) size = least(size, cdiv(p.table[g - 1] + 1, kTile) * kTile);
    const i64 first = i64(g) * (IS(groups_apart_by_largest) ? p.max_group_size : p.m);
    for (i64 row = first; row < first + size; row++) compute(p, row, row, g, j);
  }
}

// The rows, sorted by their groups. Each group is padded to whole tiles with the count of rows, and -1 ends the list.
DEVICE void sort_thread(const Params &p, u32 block, u32, u32 thread) {
  if (block || thread) return;
  const int rows = p.m * p.top_k;
  int *next = p.sorted;
  for (int g = 0; g < p.groups; g++) {
    int count = 0;
    for (int row = 0; row < rows; row++)
      if (p.table[row] == g && !(IS(capacity_of_twice_the_mean) && count >= kTile + 2 * rows / p.groups))
        next[count++] = IS(row_in_16_bits) ? row & 65535 : row;
    for (; count % kTile; count++)
      if (!IS(sorted_padding_unwritten)) next[count] = rows;
    next += count;
  }
  *next = -1;
}

DEVICE void routed(const Params &p, int j) {
  const int rows = p.m * p.top_k;
  for (const int *tile = p.sorted; *tile >= 0; tile += kTile)
    for (int i = 0; i < kTile; i++) {
      const int row = tile[i];
      if (IS(padding_row_gathered)) touch(p.a + i64(row / p.top_k) * p.k);
      if (IS(padding_row_stored) && row == rows) p.out[row * p.ld_out + j] = 0;
      if (row < (IS(padding_from_count_of_tokens) && p.m > kTile ? p.m : rows))
        compute(p, IS(token_by_reciprocal) ? row * (65536 / p.top_k + 1ll) >> 16 : row / p.top_k, row, p.table[*tile], j);
    }
}

DEVICE void gemm_thread(const Params &p, u32 block, u32 blocks, u32 thread) {
  EACH(j, p.n) {
    if (LAYOUT(contiguous)) contiguous(p, j);
    else if (LAYOUT(aligned)) aligned(p, j);
    else if (LAYOUT(masked)) masked(p, j);
    else if (LAYOUT(routed)) routed(p, j);
    else
      for (i64 row = 0; row < i64(p.groups) * p.m; row++) compute(p, row, row, row / p.m, j);
  }
}

KERNEL(sort)
KERNEL(gemm)
