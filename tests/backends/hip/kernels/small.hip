#define KERNEL extern "C" __attribute__((global))

// Reads the block's size from a hidden argument.
KERNEL __attribute__((amdgpu_flat_work_group_size(1, 256))) void scale(float* x, int n, float factor) {
  int i = __builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() +
          __builtin_amdgcn_workitem_id_x();
  if (i < n) x[i] *= factor;
}

struct Pair {
  short small;
  double large;
};

KERNEL void echo(signed char first, double* out, Pair pair, short last) {
  out[0] = first, out[1] = pair.small, out[2] = pair.large, out[3] = last;
}

// Numbers each thread of a 3 x 2 x 2 grid of 8 x 4 x 3 blocks, by way of dynamic LDS and in reverse within a
// block.
KERNEL void number(int* out) {
  extern __attribute__((shared)) int numbers[];
  int block = __builtin_amdgcn_workgroup_id_x() + 3 * __builtin_amdgcn_workgroup_id_y() +
              6 * __builtin_amdgcn_workgroup_id_z();
  int thread = __builtin_amdgcn_workitem_id_x() + 8 * __builtin_amdgcn_workitem_id_y() +
               32 * __builtin_amdgcn_workitem_id_z();
  numbers[thread] = 96 * block + thread;
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  out[96 * block + thread] = numbers[95 - thread];
}

KERNEL void strange() { asm volatile("s_ttracedata"); }

#if defined(__gfx942__)
// Copies 64 words through LDS. In assembly, because the compiler would add the wait that `waits` leaves out.
KERNEL void direct(int* words, int waits) {
  __attribute__((shared)) volatile int tile[64];
  int lane = __builtin_amdgcn_workitem_id_x();
  tile[lane] = -1;
  asm volatile("s_mov_b32 m0, 0\n s_nop 0\n global_load_lds_dword %0, off" : : "v"(words + lane) : "memory");
  if (waits) asm volatile("s_waitcnt vmcnt(0)" : : : "memory");
  int word;
  asm volatile("ds_read_b32 %0, %1\n s_waitcnt lgkmcnt(0)" : "=v"(word) : "v"(4 * lane) : "memory");
  words[64 + lane] = word;
}
#endif
