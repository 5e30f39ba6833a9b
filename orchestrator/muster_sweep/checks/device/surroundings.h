// The kernels that make a launch's surroundings on a GPU. Every wait ends by the clock.
#pragma once
#include "operands.h"

#if defined(__CUDACC__) || defined(__HIP__)

#if defined(__HIP__)
#define NEIGHBOUR(name) \
  extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 1024))) void name(const NeighbourParams params)
extern __attribute__((shared)) u64 shared_words[];
DEVICE u32 thread_in_block() { return __builtin_amdgcn_workitem_id_x(); }
DEVICE u32 block_in_grid() { return __builtin_amdgcn_workgroup_id_x(); }
DEVICE u32 multiprocessor() { return block_in_grid(); }
DEVICE u32 scheduler() { return thread_in_block() / __builtin_amdgcn_wavefrontsize() % 4; }
DEVICE u32 nanoseconds() { return u32(__builtin_readsteadycounter()) * 10; }
DEVICE void nap() { __builtin_amdgcn_s_sleep(16); }
DEVICE void release_dependents() {}
DEVICE void store_past_l1(u32 *at, u32 value) { __builtin_nontemporal_store(value, at); }
DEVICE void add_past_l1(u32 *at, u32 value) { __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
#else
#define NEIGHBOUR(name) extern "C" __global__ void name(const __grid_constant__ NeighbourParams params)
extern __shared__ u64 shared_words[];
DEVICE u32 thread_in_block() { return threadIdx.x; }
DEVICE u32 block_in_grid() { return blockIdx.x; }
DEVICE u32 multiprocessor() {
  u32 number;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(number));
  return number;
}
DEVICE u32 scheduler() {
  u32 warp;
  asm volatile("mov.u32 %0, %%warpid;" : "=r"(warp));
  return warp % 4;
}
DEVICE u32 nanoseconds() {
  u32 time;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(time));
  return time;
}
DEVICE void nap() {
#if __CUDA_ARCH__ >= 700
  __nanosleep(500);
#endif
}
DEVICE void release_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
DEVICE void store_past_l1(u32 *at, u32 value) { __stcg(at, value); }
DEVICE void add_past_l1(u32 *at, u32 value) { atomicAdd(at, value); }
#endif

// In nanoseconds: a neighbour's stay beside a case's first launch, its longest stay, and the wait for it.
constexpr int kFirstStay = 8000, kLongestStay = 1000000, kLongestWait = 100000;
constexpr int kStays = 2;

DEVICE int since(u32 time) { return int(nanoseconds() - time); }

DEVICE u32 mixed(u32 x) {
  x *= 0x9e3779b9;
  x ^= x >> 15;
  return x * 0x85ebca6b;
}

KERNEL(muster_stale, StaleParams) {
  for (u64 word = thread_in_block(); word < params.words; word += kBlock)
    static_cast<volatile u64 *>(shared_words)[word] = params.bits;
}

// Holds the launch back until its neighbour is there.
NEIGHBOUR(muster_await) {
  for (const u32 start = nanoseconds(); params.meeting->arrived != params.launch && since(start) < kLongestWait;) {}
  params.meeting->start = nanoseconds();
}

// A launch that finds no room beside its neighbour waits for the whole stay, so the next neighbour stays
// only about twice as long as the case's shortest launch.
NEIGHBOUR(muster_measure) {
  volatile Meeting &meeting = *params.meeting;
  const u64 wanted = kStays * u64(u32(since(meeting.start))) + kFirstStay;
  const u32 longest = params.is_first ? +kLongestStay : meeting.stay;
  meeting.stay = wanted < longest ? wanted : longest;
}

// Returns the time at which the neighbour must have left.
DEVICE u32 arrive(const NeighbourParams &params) {
  if (block_in_grid() == u32(params.blocks - 1)) params.meeting->arrived = params.launch;
  const u32 stay = params.meeting->stay;
  return nanoseconds() + (params.is_first ? +kFirstStay : stay);
}

// Whether this warp's scheduler is among those that are to be kept busy just now. They change every 8 µs.
DEVICE bool is_chosen() { return mixed((multiprocessor() << 20) + (nanoseconds() >> 13)) >> 28 >> scheduler() & 1; }

// Each neighbour needs only 8 registers a thread. That is what a block of 384 threads with 168 each, as in
// Hopper's warp-specialised kernels, leaves for 128 more.

// Takes the issue slots of some of a multiprocessor's four schedulers, so that the warps on those fall behind.
NEIGHBOUR(muster_multiply) {
  for (const u32 end = arrive(params); since(end) < 0;) {
    if (!is_chosen()) {
      nap();
      continue;
    }
    float x = nanoseconds(), y = nanoseconds(), z = nanoseconds(), w = nanoseconds();
    UNROLL for (int step = 0; step < 256; step++) x = x * x - 1, y = y * y - 1, z = z * z - 1, w = w * w - 1;
    if (x == 5 || y == 5 || z == 5 || w == 5) return;  // None ever is, but the compiler must not drop the work.
  }
}

// Stores at random places, so that other kernels' loads and stores take long, and not all equally long.
// In gusts, each multiprocessor does so for 4 µs in 16, so that its queues fill and drain.
template <bool kInGusts> DEVICE void flood(const NeighbourParams &params) {
  const u32 end = arrive(params);
  for (u32 place = (block_in_grid() << 10) + thread_in_block() + end; since(end) < 0;) {
    if (kInGusts && ((nanoseconds() >> 12) + multiprocessor()) % 4) {
      nap();
      continue;
    }
    place = mixed(place + 1);
    store_past_l1(params.flooded + (place >> 4) % kFloodedWords, place);
  }
}

NEIGHBOUR(muster_flood) { flood<false>(params); }
NEIGHBOUR(muster_gusts) { flood<true>(params); }

// Stores from the chosen schedulers alone, so that the loads and stores of their other warps fall behind.
NEIGHBOUR(muster_clog) {
  for (const u32 end = arrive(params); since(end) < 0;) {
    if (!is_chosen()) {
      nap();
      continue;
    }
    const u32 place = mixed(nanoseconds() + (block_in_grid() << 20) + thread_in_block());
    store_past_l1(params.flooded + (place >> 4) % kFloodedWords, 1);
  }
}

// All its threads add to the same few words, which move every 2^kShift ns. The slices of L2 that hold those fall far
// behind the others, so a flag overtakes the data that were stored before it.
template <int kWords, int kShift> DEVICE void jam(const NeighbourParams &params) {
  for (const u32 end = arrive(params); since(end) < 0;) {
    const u32 place = mixed((nanoseconds() >> kShift) * 64 + thread_in_block() % kWords);
    add_past_l1(params.flooded + (place >> 4) % kFloodedWords, thread_in_block());
  }
}

NEIGHBOUR(muster_jam) { jam<1, 13>(params); }
NEIGHBOUR(muster_jams) { jam<4, 11>(params); }

// Inverts every bit of some buffers. Whatever reads or writes them between two flips goes wrong.
KERNEL(muster_flip, FlipParams) {
  if (params.releases) release_dependents();
  for (const u32 start = nanoseconds(); since(start) < int(params.wait);) nap();
  for (u64 index = 0; index < params.count; index++) {
    const DeviceWindow window = params.windows[index];
    FOR_EACH(word, window.words) live_word(window, word) = ~live_word(window, word);
  }
}

#endif
