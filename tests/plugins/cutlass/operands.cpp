// What CUTLASS's own code says about the order of operands, for test_formats.py. It runs on the host.
#include <vector>

#include <cute/atom/mma_atom.hpp>
#include <cute/tensor.hpp>
#include <cutlass/detail/blockwise_scale_layout.hpp>
#include <cutlass/detail/sm100_blockscaled_layout.hpp>
#include <cutlass/detail/sm103_blockscaled_layout.hpp>
#include <cutlass/layout/matrix.h>
#include <cutlass/util/host_reorder.h>
#include <cutlass/util/host_uncompress.h>

#include "compress_2x.h"
// The test cuts this out of mixed_dtype_utils.hpp, whose other functions need nvcc.
#include "compute_memory_reordering_atom.h"

using namespace cute;

// The offset of each (batch, m or n, k).
template <class Layout>
static void list(Layout layout, int rows, int k, int batch, int64_t *offsets) {
  for (int l = 0; l < batch; ++l)
    for (int row = 0; row < rows; ++row)
      for (int column = 0; column < k; ++column) *offsets++ = layout(row, column, l);
}

template <class Values>
static auto shuffled(int m, int k, int batch) {
  auto atom = compute_memory_reordering_atom<half_t, Layout<Shape<_1, _1>>, Values>();
  return tile_to_shape(atom, make_shape(m, k, batch));
}

#define OFFSETS(name, layout) \
  extern "C" void name(int rows, int k, int batch, int64_t *offsets) { list(layout, rows, k, batch, offsets); }
#define SCALES(name, ...)                                                             \
  OFFSETS(name##_a, (__VA_ARGS__::tile_atom_to_shape_SFA(make_shape(rows, 1, k, batch)))) \
  OFFSETS(name##_b, (__VA_ARGS__::tile_atom_to_shape_SFB(make_shape(1, rows, k, batch))))

OFFSETS(shuffled_4, (shuffled<Layout<Shape<_2, _4>, Stride<_4, _1>>>(rows, k, batch)))
OFFSETS(shuffled_8, (shuffled<Layout<Shape<_2, _2>, Stride<_2, _1>>>(rows, k, batch)))
SCALES(blockwise, cutlass::detail::Sm90BlockwiseScaleConfig<1, 128, 128>)
SCALES(mx, cutlass::detail::Sm1xxBlockScaledConfig<32>)
SCALES(nvfp4, cutlass::detail::Sm1xxBlockScaledConfig<16>)
SCALES(ultra, cutlass::detail::Sm103BlockScaledConfig<16>)

// Compresses a row-major matrix with our code, and expands it again with CUTLASS's.
template <class Element>
static void round_trip(void *dense, void *compressed, void *metadata, void *expanded, int m, int k) {
  using Job = Compression<Element>;
  using Unit = typename Job::Unit;
  using Word = typename Job::Word;
  using Rows = cutlass::layout::RowMajor;
  using Interleaved = cutlass::layout::ColumnMajorInterleaved<2>;
  int units = k * Job::kBits / 8 / sizeof(Unit), words = k / Job::kElements;
  Job job{{(Unit *)dense, units, 1}, {(Unit *)compressed, units / 2, 1}, (Word *)metadata, m};
  for (int i = 0; i < m * words; ++i) job.compress(i / words, i % words);

  std::vector<Word> numbers(m * words), moved(m * words), plain(m * words);
  for (int i = 0; i < m * words; ++i) numbers[i] = i;
  cutlass::reorder_meta(cutlass::TensorRef<Word, Interleaved>(moved.data(), Interleaved::packed({m, words})),
                        cutlass::TensorRef<Word, Rows>(numbers.data(), words), {m, 1, words});
  for (int i = 0; i < m * words; ++i) plain[moved[i]] = job.metadata[i];
  using Matrix = cutlass::TensorRef<Element, Rows>;
  cutlass::uncompress(Matrix((Element *)expanded, k), Matrix((Element *)compressed, k / 2),
                      cutlass::TensorRef<Word, Rows>(plain.data(), words), m, k);
}

extern "C" void sparse(int bits, void *dense, void *compressed, void *metadata, void *expanded, int m, int k) {
  auto function = bits == 4    ? round_trip<cutlass::int4b_t>
                  : bits == 8  ? round_trip<int8_t>
                  : bits == 16 ? round_trip<cutlass::half_t>
                               : round_trip<float>;
  function(dense, compressed, metadata, expanded, m, k);
}
