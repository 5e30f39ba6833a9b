// The `prepare` steps of 3.x kernels, which call CUTLASS's own code. Each returns a cutlass::Status.
#pragma once

#ifdef TABLES
// Gives each positive i4 the low bits of its negative, and turns each scale into a table of eight multiples.
// Both functions copy through the host, on the default stream.
extern "C" int cutlass_prepare(cutlass::int4b_t *a, cutlass::int4b_t *encoded, int64_t elements,
                               Mainloop::ElementB *scale, Mainloop::ElementScale *tables, int64_t scales) try {
  bool is_done = cutlass::unified_encode_int4b(a, encoded, elements) && cutlass::pack_scale_fp8(scale, tables, scales);
  return int(is_done ? cutlass::Status::kSuccess : cutlass::Status::kErrorInternal);
} catch (const std::exception &) {
  return int(cutlass::Status::kErrorInternal);
}
#endif

#ifdef SPARSE_MULTIPLES
#include <cutlass/transform/device/transform_universal_adapter.hpp>
#include <cutlass/transform/kernel/sparse_gemm_compressor.hpp>

using Sparse = Mainloop::SparseConfig;
using Compressor = cutlass::transform::device::TransformUniversalAdapter<
    cutlass::transform::kernel::StructuredSparseCompressor<
        cute::Shape<int, int, int, int>, Mainloop::ElementA, decltype(Sparse::deduce_layoutA_tag(Mainloop::LayoutA{})),
        Sparse, Operator::ArchTag>>;

static_assert(std::is_same_v<std::index_sequence<SPARSE_MULTIPLES>,
                             std::index_sequence<Sparse::TensorAAlignmentM::value, Sparse::TensorAAlignmentK::value,
                                                 Sparse::TensorEAlignmentM::value, Sparse::TensorEAlignmentK::value,
                                                 Sparse::ElementEMmaSparsity::value>>,
              "The contract's buffers have other sizes");

extern "C" int cutlass_prepare(OPERAND(a), void *compressed, void *metadata, int m, int k, int batch,
                               cudaStream_t stream) {
  Compressor::Arguments given{{m, 0, k, batch}, {a, {}, compressed, metadata}, {}};
  set(given.transform.dA, ld_a, stride_a);
  Compressor compressor;
  // It reports a size for its workspace, but never touches one.
  cutlass::Status status = compressor.initialize(given, nullptr, stream);
  return int(status == cutlass::Status::kSuccess ? compressor.run(stream) : status);
}
#endif
