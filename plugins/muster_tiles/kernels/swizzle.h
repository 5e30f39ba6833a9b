// The tuned path's panels, and the direct loads that fill them.
#pragma once
#include "convert.h"

namespace tiles {

// As `Panel`, for 16-bit values and without padding. Each line's 16-byte chunks are permuted instead, so
// that the same chunk of eight neighbouring lines covers all the banks.
template <class T, int SPAN, int DEPTH, bool ALONG_K> struct alignas(16) SwizzledPanel {
  using Element = T;
  static constexpr bool K_MAJOR = ALONG_K;
  static constexpr int LINES = K_MAJOR ? SPAN : DEPTH, LENGTH = K_MAJOR ? DEPTH : SPAN;
  static constexpr int CHUNK = 8, CHUNKS = LENGTH / CHUNK, CYCLE = least(CHUNKS, 8);
  static_assert(BITS<T> == 16, "a chunk is eight 16-bit values");
  static_assert(CHUNKS > 0 && (SPAN & (SPAN - 1)) == 0 && (DEPTH & (DEPTH - 1)) == 0,
                "a panel's sides are powers of two, and a line holds a chunk");

  T elements[LINES * LENGTH];

  static DEVICE constexpr u32 offset(u32 line, u32 start) {
    return line * LENGTH + (start ^ line / (8 / CYCLE) % CYCLE * CHUNK);
  }

  static DEVICE constexpr u32 index(u32 place, u32 k) {
    return K_MAJOR ? offset(place, k) : offset(k, place);
  }

  // The offset of the sum of two positions whose coordinates share no bits, from their own offsets. That is
  // their exclusive or. Written so, most of a constant `step` becomes part of the instruction.
  static DEVICE constexpr u32 moved(u32 own, u32 step) {
    constexpr u32 PERMUTED = 7 * CHUNK;
    return (own ^ (step & PERMUTED)) + (step & ~PERMUTED);
  }
};

// A panel as one wave sees it: from its first atom, at `origin`.
template <class Panel> struct Window {
  static constexpr bool K_MAJOR = Panel::K_MAJOR;
  const Panel& panel;
  int origin;

  // A lane's own position within the atom at (place, k).
  DEVICE const typename Panel::Element* find(int place, int k, int own_place, int own_k) const {
    return panel.elements + Panel::moved(Panel::index(origin + own_place, own_k), Panel::index(place, k));
  }

  DEVICE f32 at(int place, int k) const { return number(*find(place & ~7, k & ~7, place & 7, k & 7)); }
};

// One thread's part in loading an operand's k-tiles, one after another. Threads take chunks in turn.
// A chunk must be aligned, and lie wholly inside or outside the matrix. Those outside become zeros.
template <class Panel, int THREADS> struct Feed {
  using T = typename Panel::Element;
  static constexpr bool K_MAJOR = Panel::K_MAJOR;
  static constexpr int CHUNK = Panel::CHUNK, CHUNKS = Panel::CHUNKS, TURNS = Panel::LINES * CHUNKS / THREADS;
  static_assert(TURNS * THREADS == Panel::LINES * CHUNKS, "every thread takes as many chunks of a panel");

  const T* from;      // This thread's first chunk, in the matrix,
  u32 to;             // and in a panel.
  int lines, length;  // What is left of the matrix, from there.
  i64 ld;

  // The part of a batch's matrix that starts at (place, k), and measures (places, depth).
  DEVICE Feed(Input<T> input, u32 batch, int place, i64 k, int places, int depth, u32 thread) : ld(input.ld) {
    const int line = thread / CHUNKS, start = thread % CHUNKS * CHUNK;
    const i64 origin = batch * input.stride + (K_MAJOR ? place * ld + k : k * ld + place);
    from = input.data + (origin + line * ld + start);
    to = Panel::offset(line, start);
    lines = (K_MAJOR ? places : depth) - line;
    length = (K_MAJOR ? depth : places) - start;
  }

  DEVICE void load_next(Panel& panel) {
    UNROLLED for (int turn = 0; turn < TURNS; ++turn) {
      const int line = turn * THREADS / CHUNKS, start = turn * THREADS % CHUNKS * CHUNK;
      T* chunk = panel.elements + Panel::moved(to, Panel::offset(line, start));
      device::copy_or_clear(chunk, from + line * ld + start, line < lines && start < length);
    }
    from += K_MAJOR ? Panel::LENGTH : Panel::LINES * ld;
    if constexpr (K_MAJOR) length -= Panel::LENGTH;
    else lines -= Panel::LINES;
  }
};

}  // namespace tiles
