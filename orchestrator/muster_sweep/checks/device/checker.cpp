// The device checker, for the host, CUDA and HIP alike. device_checker.py packs these parameters.
#include "ball.h"
#include "operands.h"

constexpr int kMaxDs = 8, kMaxInstructions = 80, kMaxStack = 12;
// A GEMM's factors are also kept as doubles, in panels of this many rows or columns for each k.
constexpr u64 kPanel = 16;

struct FillParams {
  u64 threads;
  Format format;
  Values values;
  Layout layout;
  Window window;
  u64 has_values, constant, padding;
  double *panels;
  u64 panels_of_rows;
};

KERNEL(muster_fill, FillParams) {
  const u64 width = params.format.width, per_word = 64 / width;
  const u64 across = params.panels_of_rows ? params.values.rows : params.values.columns;
  const u64 depth = params.panels_of_rows ? params.values.columns : params.values.rows;
  FOR_EACH(word, params.window.words) {
    u64 bits = 0;
    for (u64 i = 0; i < per_word; i++) {
      const Element at = element_at(params.layout, word * per_word + i);
      u64 number = at.exists ? params.constant : params.padding;
      if (at.exists && params.has_values) {
        const double value = value_at(params.values, at.plane, at.row, at.column, at.part);
        number = encode(params.format, value);
        if (params.panels) {
          const u64 line = params.panels_of_rows ? at.row : at.column, t = params.panels_of_rows ? at.column : at.row;
          const u64 panel = at.plane * ((across + kPanel - 1) / kPanel) + line / kPanel;
          params.panels[(panel * depth + t) * kPanel + line % kPanel] = value;
        }
      }
      bits |= number << (i * width);
    }
    live_word(params.window, word) = params.window.image[word] = bits;
  }
}

struct Sum {
  double value, of_magnitudes;
};

struct ProductParams {
  u64 threads, batch, m, n, k;
  const double *a, *b;
  Sum *sums;
};

// One item is 4×4 outputs, and 256 neighbouring items are 64×64, so that a block's loads share its cache.
KERNEL(muster_product, ProductParams) {
  const u32 blocks_m = (params.m + 63) / 64, blocks_n = (params.n + 63) / 64;
  const u64 panels_m = (params.m + kPanel - 1) / kPanel, panels_n = (params.n + kPanel - 1) / kPanel;
  FOR_EACH(item, params.batch * blocks_m * blocks_n * 256) {
    const u32 block = item / 256, plane = block / (blocks_m * blocks_n);
    const u64 row = block / blocks_n % blocks_m * 64ull + item / 16 % 16 * 4;
    const u64 column = block % blocks_n * 64ull + item % 16 * 4;
    if (row >= params.m || column >= params.n) continue;
    const double *a = params.a + (plane * panels_m + row / kPanel) * params.k * kPanel + row % kPanel;
    const double *b = params.b + (plane * panels_n + column / kPanel) * params.k * kPanel + column % kPanel;
    double value[4][4] = {}, of_magnitudes[4][4] = {};
    for (u64 t = 0; t < params.k; t++, a += kPanel, b += kPanel) {
      UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int j = 0; j < 4; j++) {
          value[i][j] += a[i] * b[j];
          of_magnitudes[i][j] += magnitude_of(a[i]) * magnitude_of(b[j]);
        }
      }
    }
    UNROLL for (int i = 0; i < 4; i++) {
      UNROLL for (int j = 0; j < 4; j++) {
        if (row + i < params.m && column + j < params.n)
          params.sums[(plane * params.m + row + i) * params.n + column + j] = {value[i][j], of_magnitudes[i][j]};
      }
    }
  }
}

struct Instruction {
  Opcode opcode;
  int index;
  double real, imag;
};

struct ExpectParams {
  u64 threads, numbers, rows, columns, depth, has_b;
  const Sum *sums;
  Limits *limits;
  u64 *judged, scene;
  Format format;
  Layout layout;
  Bound bound;
  Values a, b, ds[kMaxDs];
  u64 length;
  Instruction program[kMaxInstructions];
};

// The accumulator, with Σ|a||b| as its magnitude. Only real GEMMs come from muster_product.
DEVICE Ball accumulate(const ExpectParams &params, const Element &at) {
  if (params.sums) {
    const Sum sum = params.sums[(at.plane * params.rows + at.row) * params.columns + at.column];
    return {sum.value, 0, 0, sum.of_magnitudes};
  }
  Ball sum = {};
  for (u64 t = 0; t < params.depth; t++) {
    const u64 plane = params.has_b ? at.plane : at.plane * params.depth + t, column = params.has_b ? t : at.column;
    const Ball a = {value_at(params.a, plane, at.row, column, 0), value_at(params.a, plane, at.row, column, 1)};
    Ball b = {1, 0};
    if (params.has_b) b = {value_at(params.b, plane, t, at.column, 0), value_at(params.b, plane, t, at.column, 1)};
    sum.real += a.real * b.real - a.imag * b.imag;
    sum.imag += a.real * b.imag + a.imag * b.real;
    sum.magnitude += norm(a) * norm(b);
  }
  return sum;
}

DEVICE Ball operand(const ExpectParams &params, const Instruction &instruction, const Ball &acc, const Element &at) {
  Ball x = {instruction.real, instruction.imag};
  if (instruction.opcode == kAcc) x = acc;
  if (instruction.opcode == kD) {
    const Values &d = params.ds[instruction.index];
    const u64 row = d.rows == 1 ? 0 : at.row, column = d.columns == 1 ? 0 : at.column;
    x = {value_at(d, at.plane, row, column, 0), value_at(d, at.plane, row, column, 1)};
    x.radius = params.bound.d_relative * norm(x);
  }
  x.magnitude = norm(x);
  return x;
}

// Writes the limits of every number in the output's window. Padding gets an empty range.
KERNEL(muster_expect, ExpectParams) {
  const Bound &bound = params.bound;
  bool has_judged = false;
  FOR_EACH(position, params.numbers) {
    const Element at = element_at(params.layout, position);
    if (!at.exists) {
      params.limits[position] = {infinity(), -infinity()};
      continue;
    }
    Ball acc = accumulate(params, at), stack[kMaxStack];
    acc.radius = bound.relative * acc.magnitude + bound.floor;
    bool unknown = !(acc.magnitude + acc.radius <= bound.sum_max);
    int top = -1;
    for (u64 i = 0; i < params.length; i++) {
      const Opcode opcode = params.program[i].opcode;
      Ball result;
      if (opcode <= kD) {
        result = rounded(bound, operand(params, params.program[i], acc, at), 1, true, unknown);
        top++;
      } else if (opcode == kDup) {
        result = stack[top++];
      } else if (opcode == kSelect) {
        top -= 3;
        result = selected(stack[top], stack[top + 1], stack[top + 2], stack[top + 3]);
      } else if (opcode <= kMax) {
        top--;
        result = binary(bound, opcode, stack[top], stack[top + 1], params.layout.parts == 2, unknown);
      } else {
        result = unary(bound, opcode, stack[top], unknown);
      }
      stack[top] = result;
    }
    const Limits limits = limits_of(bound, params.format, at.part ? stack[0].imag : stack[0].real, stack[0].radius, unknown);
    params.limits[position] = limits;
    has_judged |= limits.low == limits.low;
  }
  if (has_judged) *params.judged = params.scene;
}

constexpr u64 kEveryByte = 0x0101010101010101, kCanary = 0xC5 * kEveryByte;

// The workspace's own bytes are those from `start` up to `end` of its window.
struct Workspace {
  u64 *live;
  u64 words, start, end, byte;
};

DEVICE u64 own_bits(const Workspace &workspace, u64 word) {
  const u64 first = word * 8;
  const u64 before_end = workspace.end <= first ? 0 : low_bits((workspace.end - first) * 8);
  return workspace.start <= first ? before_end : before_end & ~low_bits((workspace.start - first) * 8);
}

struct SoilParams {
  u64 threads;
  Workspace workspace;
};

KERNEL(muster_soil, SoilParams) {
  FOR_EACH(word, params.workspace.words) {
    const u64 own = own_bits(params.workspace, word);
    params.workspace.live[word] = (params.workspace.byte * kEveryByte & own) | (kCanary & ~own);
  }
}

// All zeros is a clean slot. A position is stored inverted, so that the greatest entry is the first position.
struct Slot {
  u64 unjudged, count, wrong_high, wrong_low, unwritten, changed, differs, unused;
};

enum Repeat : u64 { kIgnore, kRemember, kCompare };

struct CheckParams {
  Slot *slot;
  u64 serial;
  Repeat repeat;
  Workspace workspace;
  u64 threads, *progress;
  const u64 *judged;
  u64 scene;
  const Limits *limits;
  u64 *remembered;
  Format format;
  u64 buffers;
  Window windows[3 + kMaxDs];
};

DEVICE void note_first(u64 &entry, u64 key) { entry = ~key > entry ? ~key : entry; }

DEVICE void note_change(Slot &found, u64 buffer, u64 word, u64 difference) {
  u64 half_byte = word * 16;
  for (; !(difference & 0xF); difference >>= 4) half_byte++;
  note_first(found.changed, buffer << 48 | half_byte);
}

DEVICE void check_output(const CheckParams &params, u64 word, Slot &found) {
  const u64 width = params.format.width, per_word = 64 / width, mask = low_bits(width);
  u64 &live = live_word(params.windows[0], word);
  const u64 bits = live, image = params.windows[0].image[word];
  const u64 earlier = params.repeat == kCompare ? params.remembered[word] : bits;
  if (params.repeat == kRemember) params.remembered[word] = bits;
  live = image;
  for (u64 i = 0; i < per_word; i++) {
    const u64 position = word * per_word + i, shift = i * width, number = bits >> shift & mask;
    const Limits limits = params.limits[position];
    if (limits.low > limits.high) {
      if (const u64 difference = (bits ^ image) & mask << shift) note_change(found, 0, word, difference);
      continue;
    }
    if (number != (earlier >> shift & mask)) note_first(found.differs, position);
    if (accepts(limits, params.format, decode(params.format, number))) continue;
    found.count++;
    note_first(found.wrong_high, position << 32 | number >> 32);
    note_first(found.wrong_low, position << 32 | u32(number));
    if (number == (image >> shift & mask)) note_first(found.unwritten, position);
  }
}

// Judges a launch, and puts back every byte that it changed.
KERNEL(muster_check, CheckParams) {
  if (first_item() == 0) {
    publish(params.progress, params.serial);
    if (*params.judged != params.scene) params.slot->unjudged = 1;
  }
  Slot found = {};
  FOR_EACH(word, params.windows[0].words) check_output(params, word, found);
  for (u64 buffer = 1; buffer < params.buffers; buffer++) {
    const Window window = params.windows[buffer];
    FOR_EACH(word, window.words) {
      if (const u64 difference = live_word(window, word) ^ window.image[word]) {
        note_change(found, buffer, word, difference);
        live_word(window, word) = window.image[word];
      }
    }
  }
  const Workspace &workspace = params.workspace;
  const u64 before = (workspace.start + 7) / 8, after = workspace.end / 8;
  FOR_EACH(item, before + workspace.words - after) {
    const u64 word = item < before ? item : item - before + after;
    if (const u64 difference = (workspace.live[word] ^ kCanary) & ~own_bits(workspace, word))
      note_change(found, params.buffers, word, difference);
  }
  if (found.count) {
    atomic_add(&params.slot->count, found.count);
    atomic_max(&params.slot->wrong_high, found.wrong_high);
    atomic_max(&params.slot->wrong_low, found.wrong_low);
  }
  if (found.unwritten) atomic_max(&params.slot->unwritten, found.unwritten);
  if (found.changed) atomic_max(&params.slot->changed, found.changed);
  if (found.differs) atomic_max(&params.slot->differs, found.differs);
}
