// Library functions for races.py. Where they are faulty, it is in how they use streams.
#define TEMPLATES_ONLY
#include "races.cu"

namespace {

using Kernel = void (*)(Problem);
template <void (*kBody)(const Problem &)> __global__ __launch_bounds__(kThreads) void kernel(Problem p) { kBody(p); }

__global__ void store_partials(Problem p) {
  store(p.partial(own_slice(p)), p, Tile(p, own_tile(p)), own_product(p));
}
__global__ void reduce_partials(Problem p) { add_partials(p, Tile(p, blockIdx.x)); }

void whole(const Problem &p, cudaStream_t stream) {
  if (p.m) kernel<tiled<Fault::none>><<<p.tiles(), kThreads, 0, stream>>>(p);
}

void split(Kernel slices, const Problem &p, cudaStream_t stream) {
  slices<<<p.tiles() * p.split_k, kThreads, 0, stream>>>(p);
}

void split_then_reduce(const Problem &p, cudaStream_t first, cudaStream_t second) {
  split(store_partials, p, first);
  reduce_partials<<<p.tiles(), kThreads, 0, second>>>(p);
}

// The rows after the last whole tile, or else that tile's, go to a side stream.
template <bool kForks, bool kJoins> void on_two_streams(const Problem &p, cudaStream_t stream) {
  static cudaStream_t side;
  static cudaEvent_t forked, joined;
  if (!side) {
    cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    cudaEventCreateWithFlags(&forked, cudaEventDisableTiming);
    cudaEventCreateWithFlags(&joined, cudaEventDisableTiming);
  }
  Problem body = p, edge = p;
  body.m = (p.m - 1) / kTile * kTile;
  edge.m -= body.m, edge.a += i64(body.m) * p.k, edge.out += body.area();
  if (kForks) cudaEventRecord(forked, stream), cudaStreamWaitEvent(side, forked);
  whole(edge, side);
  whole(body, stream);
  if (kJoins) cudaEventRecord(joined, side), cudaStreamWaitEvent(stream, joined);
}

void launch_with(cudaLaunchAttribute attribute, Kernel function, i64 blocks, const Problem &p, cudaStream_t stream) {
  const cudaLaunchConfig_t config = {dim3(blocks), dim3(kThreads), 0, stream, &attribute, 1};
  cudaLaunchKernelEx(&config, function, p);
}

template <Fault kFault> void launch_dependent(const Problem &p, cudaStream_t stream) {
  cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  launch_with(attribute, kernel<dependent<kFault>>, p.tiles(), p, stream);
}

// As many blocks as the device can hold.
void fill_device(const Problem &p, cudaStream_t stream, bool is_cooperative) {
  const Kernel function = kernel<grid_barrier<Fault::none>>;
  int device, multiprocessors, each;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, function, kThreads, 0);
  cudaLaunchAttribute attribute = {cudaLaunchAttributeCooperative};
  attribute.val.cooperative = is_cooperative;
  launch_with(attribute, function, multiprocessors * each, p, stream);
}

const Kernel kAtomic = kernel<atomic_split<Fault::none>>, kTicket = kernel<ticket_split<Fault::none>>;

}  // namespace

#define FUNCTION(name, ...)                                                                              \
  extern "C" int name(const float *a, const float *b, float *out, int *workspace, int m, int n, int k,   \
                      int split_k, cudaStream_t stream) {                                                \
    const Problem p = {a, b, out, workspace, m, n, k, split_k};                                          \
    __VA_ARGS__;                                                                                         \
    return cudaGetLastError();                                                                           \
  }

FUNCTION(one_launch, whole(p, stream))
FUNCTION(launch_on_default_stream, whole(p, 0))
FUNCTION(two_launches, split_then_reduce(p, stream, stream))
FUNCTION(reduction_on_default_stream, split_then_reduce(p, stream, 0))

FUNCTION(clears_output, cudaMemsetAsync(out, 0, 4 * p.area(), stream); split(kAtomic, p, stream))
FUNCTION(output_cleared_on_default_stream, cudaMemsetAsync(out, 0, 4 * p.area()); split(kAtomic, p, stream))
FUNCTION(clears_counters, cudaMemsetAsync(workspace, 0, 4 * p.tiles(), stream); split(kTicket, p, stream))
FUNCTION(counters_cleared_on_default_stream, cudaMemset(workspace, 0, 4 * p.tiles()); split(kTicket, p, stream))

FUNCTION(forks_and_joins, on_two_streams<true, true>(p, stream))
FUNCTION(side_stream_not_joined, on_two_streams<true, false>(p, stream))
FUNCTION(side_stream_not_forked, on_two_streams<false, true>(p, stream))

FUNCTION(dependent_launch, launch_dependent<Fault::none>(p, stream))
FUNCTION(prefetch_before_waiting, launch_dependent<Fault::prefetch_before_waiting>(p, stream))
FUNCTION(dependent_never_waits, launch_dependent<Fault::dependent_never_waits>(p, stream))

FUNCTION(fills_device, fill_device(p, stream, false))
FUNCTION(fills_device_cooperatively, fill_device(p, stream, true))
FUNCTION(synchronises, whole(p, stream); cudaStreamSynchronize(stream))
