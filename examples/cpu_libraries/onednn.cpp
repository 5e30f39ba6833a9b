// oneDNN's matmul primitive on strided matrices, all of the data type TYPE.
#include <dnnl.hpp>

using dnnl::memory;

#define PARAMETERS                                                                                     \
  int64_t batch, int64_t m, int64_t n, int64_t k, void *a, bool is_a_row, int64_t ld_a, int64_t stride_a, \
      void *b, bool is_b_row, int64_t ld_b, int64_t stride_b, void *out, int64_t ld_out, int64_t stride_out
#define DESCRIPTOR                                                                      \
  dnnl::matmul::primitive_desc(engine, matrices({batch, m, k}, is_a_row, ld_a, stride_a), \
                               matrices({batch, k, n}, is_b_row, ld_b, stride_b),         \
                               matrices({batch, m, n}, true, ld_out, stride_out), {}, true)

static dnnl::engine engine(dnnl::engine::kind::cpu, 0);

static memory::desc matrices(memory::dims sizes, bool is_row, int64_t ld, int64_t stride) {
  return {sizes, memory::data_type::TYPE, memory::dims{stride, is_row ? ld : 1, is_row ? 1 : ld}};
}

extern "C" const char *refusal(PARAMETERS) {
  return DESCRIPTOR ? nullptr : "oneDNN has no implementation for it";
}

extern "C" int matmul(PARAMETERS) {
  auto descriptor = DESCRIPTOR;
  dnnl::stream stream(engine);
  dnnl::matmul(descriptor).execute(stream, {{DNNL_ARG_SRC, memory(descriptor.src_desc(), engine, a)},
                                            {DNNL_ARG_WEIGHTS, memory(descriptor.weights_desc(), engine, b)},
                                            {DNNL_ARG_DST, memory(descriptor.dst_desc(), engine, out)}});
  stream.wait();
  return 0;
}
