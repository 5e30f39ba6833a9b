// Compressing the operand of a sparse 2.x kernel, for which CUTLASS has no code.
#pragma once

#include <cstdint>
#include <type_traits>

#include <cutlass/cutlass.h>
#include <cutlass/numeric_types.h>

template <class Element>
struct Compression {
  static constexpr int kBits = cutlass::sizeof_bits<Element>::value;
  // What is kept or dropped as one: an element, or a pair of 4-bit ones.
  using Unit = std::conditional_t<kBits == 32, uint32_t, std::conditional_t<kBits == 16, uint16_t, uint8_t>>;
  // A word of metadata has four bits for each chunk in 32 bytes of a row. Half of a chunk's units are kept.
  using Word = std::conditional_t<sizeof(Unit) == 1, uint32_t, uint16_t>;
  static constexpr int kChunks = 2 * sizeof(Word), kUnits = 32 / sizeof(Unit) / kChunks;
  static constexpr int kElements = 256 / kBits;

  // Its steps are in units, from one row to the next and from one column to the next.
  struct Matrix {
    Unit *data;
    int64_t down, across;

    CUTLASS_HOST_DEVICE Unit &at(int64_t row, int64_t column) const { return data[row * down + column * across]; }
  };

  Matrix dense, compressed;
  Word *metadata;
  int rows;

  // Floats, which are the units wider than a byte, have two zeros.
  static CUTLASS_HOST_DEVICE bool is_zero(Unit unit) { return Unit(unit << (sizeof(Unit) > 1)) == 0; }

  // The order in which ldmatrix hands each thread its words, with columns interleaved in pairs.
  CUTLASS_HOST_DEVICE int64_t place_of(int row, int word) const {
    constexpr int kRows = 64 / sizeof(Word);
    int moved = row / kRows * kRows + row % 8 * (kRows / 8) + row % kRows / 8;
    return int64_t(word / 2) * rows * 2 + moved / 2 * 4 + word % 2 * 2 + moved % 2;
  }

  CUTLASS_HOST_DEVICE void compress(int row, int word) const {
    Word bits = 0;
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      int64_t start = (int64_t(word) * kChunks + chunk) * kUnits;
      int wanted = kUnits / 2, indices = 0;
      for (int index = 0; index < kUnits && wanted; ++index) {
        Unit unit = dense.at(row, start + index);
        if (is_zero(unit) && kUnits - index > wanted) continue;
        int slot = kUnits / 2 - wanted--;
        compressed.at(row, start / 2 + slot) = unit;
        // A 32-bit unit is named by its two halves.
        indices |= kUnits == 2 ? (index ? 0b1110 : 0b0100) : index << 2 * slot;
      }
      bits |= Word(indices) << 4 * chunk;
    }
    metadata[place_of(row, word)] = bits;
  }
};
