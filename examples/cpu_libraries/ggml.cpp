// A graph of one ggml_mul_mat, on tensors that lie in the caller's memory.
#include <ggml-cpu.h>

#include <vector>

constexpr int THREADS = 2;

static ggml_tensor *matrices(ggml_context *context, ggml_type type, void *data, int64_t k, int64_t rows,
                             int64_t batch, int64_t ld, int64_t stride) {
  ggml_tensor *tensor = ggml_new_tensor_3d(context, type, k, rows, batch);
  tensor->data = data;
  tensor->nb[1] = ld * tensor->nb[0];
  tensor->nb[2] = stride * tensor->nb[0];
  tensor->nb[3] = batch * tensor->nb[2];
  return tensor;
}

extern "C" int mul_mat(int64_t batch, int64_t m, int64_t n, int64_t k, void *a, int64_t ld_a, int64_t stride_a,
                       void *b, int64_t ld_b, int64_t stride_b, void *out) {
  ggml_context *context = ggml_init({3 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true});
  ggml_tensor *product = ggml_mul_mat(context, matrices(context, B_TYPE, b, k, n, batch, ld_b, stride_b),
                                      matrices(context, A_TYPE, a, k, m, batch, ld_a, stride_a));
  product->data = out;
  ggml_cgraph *graph = ggml_new_graph(context);
  ggml_build_forward_expand(graph, product);
  ggml_cplan plan = ggml_graph_plan(graph, THREADS, nullptr);
  std::vector<uint8_t> work(plan.work_size);
  plan.work_data = work.data();
  int status = ggml_graph_compute(graph, &plan);
  ggml_free(context);
  return status;
}
