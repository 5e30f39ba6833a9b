// One group's entries in the arrays that CUTLASS's grouped kernels read. It compiles for the host too.
#pragma once

#include <cstdint>

#include <cutlass/cutlass.h>

// A group's matrix starts `per_row` bytes further for each row before it, and `per_group` for each group.
struct Operand {
  char *base;
  int64_t ld, per_row, per_group;

  CUTLASS_HOST_DEVICE void *of(int group, int start) const { return base + start * per_row + group * per_group; }
};

struct Groups {
  const int *starts, *sizes;
  int count;
  // A group's size is rounded up to this. The rows that it gains belong to no group.
  int multiple;

  CUTLASS_HOST_DEVICE int rows(int group) const { return (sizes[group] + multiple - 1) / multiple * multiple; }
};

// A column-major matrix of scales for all rows, of which each is for `block` rows.
struct RowScales {
  const float *values;
  int block, rows, columns;

  // CUTLASS takes a packed matrix for each group. Copies every `step`th scale of one, from `first` on.
  CUTLASS_HOST_DEVICE void pack(float *packed, Groups groups, int group, int first, int step) const {
    int64_t top = groups.starts[group] / block, height = (groups.rows(group) + block - 1) / block;
    for (int64_t i = first; i < height * columns; i += step)
      packed[top * columns + i] = values[top + i % height + i / height * rows];
  }
};
