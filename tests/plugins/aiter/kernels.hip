// Plain kernels that take their arguments and their operands' layouts as AITER's families do.
using u8 = unsigned char;
using u32 = unsigned;
using bf16 = unsigned short;

#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE __attribute__((device)) inline
// A field and the padding that fills its 16 bytes.
#define POINTER(type, name) type *name, long
#define NUMBER(name) u32 name, int, int, int
#define STRIDES(name) NUMBER(name), NUMBER()

constexpr u32 TILE_M = 16, TILE_N = 128;

DEVICE float widen(bf16 value) { return __builtin_bit_cast(float, u32(value) << 16); }
DEVICE bf16 narrow(float value) { return (__builtin_bit_cast(u32, value) + 0x8000) >> 16; }
DEVICE float e8m0(u8 code) { return __builtin_bit_cast(float, u32(code) << 23); }
DEVICE float e2m1(u8 code) { return (0xc8643210 >> 4 * (code & 7) & 15) * (code & 8 ? -0.5f : 0.5f); }
DEVICE float e4m3fnuz(u8 code) {
  return __builtin_bit_cast(float, (code & 0x80u) << 24 | (code & 0x7f) << 20) * 0x1p119f;
}

// Where a byte of a column of b lies, if each column has `length` bytes.
DEVICE u32 shuffled(u32 column, u32 byte, u32 length) {
  return column / 16 * 16 * length + byte / 16 * 256 + column % 16 * 16 + byte % 16;
}

// Where the MX scale of a row's block lies, if each row has `blocks`.
DEVICE u32 mx_scale(u32 row, u32 block, u32 blocks) {
  u32 inside = block % 4 * 64 + row % 16 * 4 + block / 4 % 2 * 2 + row / 16 % 2;
  return row / 32 * 32 * blocks + block / 8 * 256 + inside;
}

// Calls visit(row, column) for a workgroup's tile. `slices` workgroups along x share one.
template <class F> DEVICE void for_tile(u32 m, u32 slices, F visit, u32 height = TILE_M, u32 width = TILE_N) {
  u32 top = __builtin_amdgcn_workgroup_id_y() * height;
  u32 left = __builtin_amdgcn_workgroup_id_x() / slices * width;
  for (u32 i = __builtin_amdgcn_workitem_id_x(); i < height * width; i += 256)
    if (top + i / width < m) visit(top + i / width, left + i % width);
}

// The simulated device runs workgroups in turn, so slices need no atomics.
DEVICE void store(bf16& out, float value, bool adds) { out = narrow(adds ? widen(out) + value : value); }

#define BF16_FIELDS                                                                                        \
  POINTER(u8, out), POINTER(void, ), POINTER(u8, a), POINTER(u8, b), NUMBER(), NUMBER(), STRIDES(),        \
      STRIDES(ld_out), STRIDES(ld_a), STRIDES(ld_b), NUMBER(m), NUMBER(n), NUMBER(k)

template <bool is_shuffled>
DEVICE void bf16_tile(u8* out, u8* a, u8* b, u32 ld_out, u32 ld_a, u32 ld_b, u32 m, u32 k, u32 slices,
                      bool is_narrow, bf16* bias) {
  u32 slice = __builtin_amdgcn_workgroup_id_z(), length = k / 64 / slices * 64;
  for_tile(m, 1, [&](u32 row, u32 column) {
    float sum = bias && !slice ? widen(bias[column]) : 0;
    for (u32 i = slice * length; i < (slice == slices - 1 ? k : (slice + 1) * length); i++)
      sum += widen(*(bf16*)&a[row * ld_a + 2 * i]) *
             widen(*(bf16*)&b[is_shuffled ? shuffled(column, 2 * i, ld_b) : column * ld_b + 2 * i]);
    u8* line = out + row * ld_out;
    if (is_narrow)
      store(((bf16*)line)[column], sum, slice > 0);
    else
      ((float*)line)[column] = sum + (slice ? ((float*)line)[column] : 0);
  });
}

// It does not declare the struct's last field.
KERNEL bf16_plain(BF16_FIELDS, NUMBER(slices), NUMBER(is_narrow), POINTER(bf16, bias), NUMBER(has_bias)) {
  bf16_tile<false>(out, a, b, ld_out, ld_a, ld_b, m, k, slices, is_narrow, has_bias ? bias : nullptr);
}

KERNEL bf16_split(BF16_FIELDS, NUMBER(slices), NUMBER(is_narrow), POINTER(bf16, bias), NUMBER(has_bias),
                  POINTER(u32, semaphores)) {
  if (semaphores[1023] == 0)
    bf16_tile<true>(out, a, b, ld_out, ld_a, ld_b, m, k, slices, is_narrow, has_bias ? bias : nullptr);
}

#define A8W8_FIELDS                                                                                      \
  POINTER(u8, out), POINTER(u8, a), POINTER(u8, b), POINTER(float, scale_a), POINTER(float, scale_b),    \
      POINTER(float, bias), NUMBER(m), NUMBER(n), NUMBER(k), NUMBER(ld_a), NUMBER(ld_b), NUMBER(ld_out), \
      NUMBER(slices)

// Calls term(row, column, i) for the part of k that belongs to this workgroup's slice.
template <class F> DEVICE void a8w8_tile(u8* out, u32 ld_out, float* bias, u32 m, u32 k, u32 slices, F term) {
  u32 slice = __builtin_amdgcn_workgroup_id_x() % slices, length = (k / slices + 127) / 128 * 128;
  for_tile(m, slices, [&](u32 row, u32 column) {
    float sum = slice ? 0 : bias[column];
    for (u32 i = slice * length; i < k && i < (slice + 1) * length; i++) sum += term(row, column, i);
    store(((bf16*)(out + row * ld_out))[column], sum, slices > 1);
  });
}

KERNEL int8(A8W8_FIELDS) {
  a8w8_tile(out, ld_out, bias, m, k, slices, [&](u32 row, u32 column, u32 i) {
    int product = (signed char)a[row * ld_a + i] * (signed char)b[shuffled(column, i, ld_b)];
    return product * scale_a[row] * scale_b[column];
  });
}

KERNEL fp8(A8W8_FIELDS, NUMBER(scale_rows), NUMBER(), NUMBER(blocks)) {
  a8w8_tile(out, ld_out, bias, m, k, slices, [&](u32 row, u32 column, u32 i) {
    float scale = scale_a[i / 128 * scale_rows + row] * scale_b[column / 128 * blocks + i / 128];
    return e4m3fnuz(a[row * ld_a + i]) * e4m3fnuz(b[shuffled(column, i, ld_b)]) * scale;
  });
}

KERNEL flatmm_uk_gfx9_f16f8_128x256x128_1x4x1_16x16x32(u8* a, u8* b, void*, float* scale_a, float* scale_b,
                                                       void*, _Float16* out, void*, void*, void*, void*,
                                                       u32 k, u32 n, u32 m, int, int, int) {
  auto element = [&](u32 row, u32 column) {
    float sum = 0;
    for (u32 i = 0; i < k; i++)
      sum += e4m3fnuz(a[row * k + i]) * e4m3fnuz(b[shuffled(column, i, k)]) * scale_a[i / 128 * m + row] *
             scale_b[i / 128 * (n / 128) + column / 128];
    out[row * n + column] = sum;
  };
  for_tile(m, 1, element, 128, 256);
}

KERNEL fp4(BF16_FIELDS, POINTER(u8, scale_a), POINTER(u8, scale_b), STRIDES(ld_scale_a), STRIDES(ld_scale_b),
           NUMBER(log2_slices)) {
  u32 slice = __builtin_amdgcn_workgroup_id_z(), length = ((k >> log2_slices) + 255) / 256 * 256;
  for_tile(m, 1, [&](u32 row, u32 column) {
    if (column >= n) return;
    float sum = 0;
    for (u32 i = slice * length; i < k && i < (slice + 1) * length; i += 2) {
      u8 x = a[(row * ld_a + i) / 2], y = b[shuffled(column, i / 2, ld_b / 2)];
      float scale = e8m0(scale_a[mx_scale(row, i / 32, ld_scale_a)]) *
                    e8m0(scale_b[mx_scale(column, i / 32, ld_scale_b)]);
      sum += (e2m1(x) * e2m1(y) + e2m1(x >> 4) * e2m1(y >> 4)) * scale;
    }
    store(((bf16*)out)[row * ld_out + column], sum, log2_slices > 0);
  });
}

// As if AITER had given the struct one more field.
KERNEL int8_of_a_later_release(A8W8_FIELDS, u32 activation) { *out = activation; }
