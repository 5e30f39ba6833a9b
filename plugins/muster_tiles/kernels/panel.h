// One operand's share of a k-tile, in shared memory.
#pragma once
#include "convert.h"
#include "memory.h"

namespace tiles {

// SPAN rows of A or columns of B, each DEPTH long, as values of T. They keep the order that they have in
// global memory, so a line runs along k if K_MAJOR, and across it otherwise.
template <class T, int SPAN, int DEPTH, bool K_MAJOR> struct alignas(16) Panel {
  static constexpr int LINES = K_MAJOR ? SPAN : DEPTH, LENGTH = K_MAJOR ? DEPTH : SPAN;
  static constexpr int PITCH = LENGTH + 8 * device::SKEW_BYTES / BITS<T>;

  Vector<T, LINES * PITCH> elements;

  static DEVICE int index(int place, int k) { return K_MAJOR ? place * PITCH + k : k * PITCH + place; }

  DEVICE T at(int place, int k) const { return read(elements.items, index(place, k)); }

  // N values along k, from a multiple of N.
  template <int N> DEVICE Vector<T, N> run(int place, int k) const {
    if constexpr (K_MAJOR) {
      return read_vector<N>(elements.items, index(place, k));
    } else {
      Vector<T, N> values{};
      UNROLLED for (int i = 0; i < N; ++i) write(values.items, i, at(place, k + i));
      return values;
    }
  }

  // Copy in the part of a batch's matrix that starts at (place, k), and zeros beyond (places, depth).
  // Threads take chunks in turn. A whole, aligned chunk moves at once, and any other element by element.
  // With ASYNC, a chunk that needs no conversion is loaded directly, and the caller must await it.
  template <int THREADS, bool ASYNC, class Stored>
  DEVICE void fill(Input<Stored> input, u32 batch, int place, int k, int places, int depth, int thread) {
    constexpr int CHUNK = least((ASYNC ? 8 * device::DIRECT_BYTES : VECTOR_BITS) / BITS<T>, LENGTH);
    constexpr int CHUNKS = LENGTH / CHUNK;
    static_assert(LENGTH % CHUNK == 0, "a line is a whole number of chunks");
    static_assert(!ASYNC || CHUNK * BITS<T> == 8 * device::DIRECT_BYTES, "a line holds a direct load");

    const i64 origin = batch * input.stride + (K_MAJOR ? place * input.ld + k : k * input.ld + place);
    const int lines = K_MAJOR ? places - place : depth - k, length = K_MAJOR ? depth - k : places - place;
    ROLLED for (u32 chunk = thread; chunk < LINES * CHUNKS; chunk += THREADS) {
      const int line = chunk / CHUNKS, start = chunk % CHUNKS * CHUNK;
      const int count = line < lines ? least(length - start, CHUNK) : 0;
      const i64 from = origin + line * input.ld + start;
      const int to = line * PITCH + start;
      if (count != CHUNK || !starts_vector<CHUNK>(input.data, from)) {
        write_vector(elements.items, to, Vector<T, CHUNK>{});
        ROLLED for (int i = 0; i < count; ++i)
          write(elements.items, to + i, convert<T>(read(input.data, from + i)));
      } else if constexpr (ASYNC && same<T, Stored>) {
        device::copy_direct(address(elements.items, to), address(input.data, from), thread % device::LANES);
      } else {
        write_vector(elements.items, to, convert_each<T>(read_vector<CHUNK>(input.data, from)));
      }
    }
  }
};

}  // namespace tiles
