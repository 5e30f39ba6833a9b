// The instructions that races.cu needs and that CUDA C++ has only in headers which NVRTC lacks.
#pragma once

struct CopyAsync {
  __device__ void operator()(float *to, const float *from, bool is_inside) const {
    const unsigned address = __cvta_generic_to_shared(to), bytes = is_inside ? 4 : 0;
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(bytes) : "memory");
  }
};
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int kPending> __device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline void cluster_barrier() {
  asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}
template <class T> __device__ T *in_block(T *shared, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}

__device__ inline void await_earlier_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
__device__ inline void release_dependents() { asm volatile("griddepcontrol.launch_dependents;"); }
