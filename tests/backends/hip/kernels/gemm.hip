// An f16 GEMM on the matrix cores, one wave to a 16 x 16 tile. FAULT names a mistake that it makes.
enum Fault { none, lane_layout, write_overrun, read_overrun, unwritten_corner, modified_input };

#if defined(__gfx942__)
constexpr int RUN = 4;
#define MULTIPLY(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#elif defined(__gfx1201__)
constexpr int RUN = 8;
#define MULTIPLY(a, b, c) __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(a, b, c)
#endif

template <class T> using Run = T __attribute__((ext_vector_type(RUN)));

extern "C" __attribute__((global)) void gemm(_Float16* a, const _Float16* b, float* out, int m, int n,
                                             int k) {
  int lane = __builtin_amdgcn_workitem_id_x(), own = lane % 16, group = lane / 16;
  int top = 16 * __builtin_amdgcn_workgroup_id_y(), column = 16 * __builtin_amdgcn_workgroup_id_x() + own;
  int rows_read = FAULT == read_overrun ? m + 1 : m, rows_written = FAULT == write_overrun ? m + 1 : m;
  Run<float> sums = {};
  for (int start = 0; start < k; start += 16) {
    Run<_Float16> left = {}, right = {};
    for (int i = 0, depth = start + group * RUN; i < RUN && depth < k; i++, depth++) {
      if (top + own < rows_read) left[i] = a[(top + own) * k + depth];
      if (column < n) right[i] = b[column * k + depth];
    }
    sums = MULTIPLY(left, right, sums);
  }
  for (int i = 0; i < RUN; i++) {
    // The wrong layout is that of f64 on gfx942, and of gfx11 on gfx1201.
    int row = top + (FAULT == lane_layout ? i * (16 / RUN) + group : group * RUN + i);
    bool is_skipped = FAULT == unwritten_corner && row == m - 1 && column == n - 1;
    if (row < rows_written && column < n && !is_skipped) out[row * n + column] = sums[i];
  }
  if (FAULT == modified_input && top + 16 >= m && column == n - 1 && group == 0) a[0] = 99;
}
