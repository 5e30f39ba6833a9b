// Reading and writing elements, packed i4 included, one at a time or as aligned vectors.
#pragma once
#include "types.h"

namespace tiles {

// The most that one thread moves with one instruction.
constexpr int VECTOR_BITS = 128;

// An input in global memory. `ld` and `stride` count elements.
template <class T> struct Input {
  const T* data;
  i64 ld, stride;
};

template <class T> DEVICE T read(const T* base, i64 index) { return base[index]; }
template <class T> DEVICE void write(T* base, int index, T value) { base[index] = value; }

DEVICE i4 read(const i4* base, i64 index) {
  const u8 pair = base[index >> 1].value;
  return {i8(i8(index & 1 ? pair : pair << 4) >> 4)};
}

DEVICE void write(i4* base, int index, i4 value) {
  const int shift = 4 * (index & 1);
  i8& pair = base[index >> 1].value;
  pair = i8((pair & ~(15 << shift)) | (value.value & 15) << shift);
}

// The address of an element that starts a byte.
template <class T> DEVICE T* address(T* base, i64 index) {
  return base + (same<const T, const i4> ? index >> 1 : index);
}

// N adjacent elements.
template <class T, int N> struct Vector {
  static constexpr int BYTES = N * BITS<T> / 8;
  T items[BYTES / sizeof(T)];
};

// Bytes in the form that every compiler moves with one instruction, or with one for each 16.
template <int BYTES> struct __attribute__((aligned(BYTES < 16 ? BYTES : 16), may_alias)) Words {
  u32 words[BYTES / 4];
};
template <> struct __attribute__((may_alias)) Words<2> { u16 word; };

template <int N, class T> DEVICE bool starts_vector(const T* base, i64 index) {
  return (u32(u64(base)) * 8 + u32(index) * BITS<T>) % (N * BITS<T>) == 0;
}

// These two need `starts_vector` to hold.
template <int N, class T> DEVICE Vector<T, N> read_vector(const T* base, i64 index) {
  const auto words = *reinterpret_cast<const Words<Vector<T, N>::BYTES>*>(address(base, index));
  return bit_cast<Vector<T, N>>(words);
}

template <int N, class T> DEVICE void write_vector(T* base, int index, const Vector<T, N>& vector) {
  using Moved = Words<Vector<T, N>::BYTES>;
  *reinterpret_cast<Moved*>(address(base, index)) = bit_cast<Moved>(vector);
}

// These two move `count` of N elements, `step` apart: at once if they are an aligned vector.
template <int N, class T> DEVICE Vector<T, N> gather(const T* from, i64 step, int count) {
  if (count == N && step == 1 && starts_vector<N>(from, 0)) return read_vector<N>(from, 0);
  Vector<T, N> vector{};
  UNROLLED for (int i = 0; i < N; ++i)
    if (i < count) vector.items[i] = from[i * step];
  return vector;
}

template <int N, class T> DEVICE void scatter(T* to, i64 step, int count, const Vector<T, N>& vector) {
  if (count == N && step == 1 && starts_vector<N>(to, 0)) return write_vector(to, 0, vector);
  UNROLLED for (int i = 0; i < N; ++i)
    if (i < count) to[i * step] = vector.items[i];
}

}  // namespace tiles
