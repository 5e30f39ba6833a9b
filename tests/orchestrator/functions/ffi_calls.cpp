// Row-major GEMMs as XLA's custom calls.
#include "xla/ffi/api/ffi.h"

using Matrix = xla::ffi::Buffer<xla::ffi::F32>;
enum Fault { none, leaked_read, dropped_read, modified_input, unmasked_store, skipped_store };

static xla::ffi::Error gemm(Matrix a, Matrix b, xla::ffi::Result<Matrix> out, int64_t fault) {
  int64_t m = a.dimensions()[0], k = a.dimensions()[1], n = b.dimensions()[1];
  volatile float* left = a.typed_data();
  for (int64_t i = 0; i < m; i++)
    for (int64_t j = 0; j < n; j++) {
      float sum = fault == leaked_read ? 0 * left[m * k] : 0;
      for (int64_t t = 0; t < k; t++) sum += left[i * k + t] * b.typed_data()[t * n + j];
      if (fault != skipped_store || i < m - 1) out->typed_data()[i * n + j] = sum;
    }
  if (fault == dropped_read) static_cast<void>(left[m * k + 16]);
  if (fault == modified_input) left[0] = 99;
  if (fault == unmasked_store) std::fill_n(out->typed_data() + m * n, n, 0);
  return xla::ffi::Error::Success();
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    Gemm, gemm, xla::ffi::Ffi::Bind().Arg<Matrix>().Arg<Matrix>().Ret<Matrix>().Attr<int64_t>("fault"));
