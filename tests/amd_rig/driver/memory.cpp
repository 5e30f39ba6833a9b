// Physical memory and the device's page table. An allocation's handle is its physical address.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <map>
#include <mutex>

#include "driver.h"

namespace {

constexpr u64 PHYSICAL_BYTES = 1ull << 40, PAGE = 4096;

struct Allocation {
  Mapping mapping;
  bool is_vram;
};

struct State {
  std::mutex mutex;
  int file = memfd_create("amd_rig", MFD_CLOEXEC);
  u8* physical;
  u64 next = FIRST_ALLOCATION, vram_used = 0;
  std::map<u64, Allocation> allocations;
  std::map<u64, Mapping> page_table;

  State() {
    if (ftruncate(file, PHYSICAL_BYTES)) fatal("physical memory cannot be created");
    physical =
        (u8*)mmap(nullptr, PHYSICAL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (physical == MAP_FAILED) fatal("physical memory cannot be mapped");
    madvise(physical, PHYSICAL_BYTES, MADV_DONTDUMP);
  }
};

State& state() {
  static State& only = *new State;
  return only;
}

}  // namespace

Mapping find_mapping(u64 address) {
  std::lock_guard lock(state().mutex);
  auto after = state().page_table.upper_bound(address);
  if (after == state().page_table.begin() || !std::prev(after)->second.holds(address, 1))
    throw PageFault{address};
  return std::prev(after)->second;
}

namespace memory {

int open_node() { return fcntl(state().file, F_DUPFD_CLOEXEC, 0); }

int allocate(kfd_ioctl_alloc_memory_of_gpu_args& request) {
  State& s = state();
  std::lock_guard lock(s.mutex);
  u64 size = (request.size + PAGE - 1) / PAGE * PAGE;
  bool is_vram = request.flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM;
  if (is_vram && s.vram_used + size > VRAM_BYTES) return ENOMEM;
  if (s.next + size > PHYSICAL_BYTES) fatal("physical addresses have run out");
  u8* host = request.flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR ? (u8*)request.mmap_offset : s.physical + s.next;
  s.allocations[s.next] = {{request.va_addr, size, host}, is_vram};
  request.handle = request.mmap_offset = s.next;
  s.next += size;
  s.vram_used += is_vram ? size : 0;
  return 0;
}

int free(u64 handle) {
  State& s = state();
  std::lock_guard lock(s.mutex);
  auto [mapping, is_vram] = s.allocations.at(handle);
  s.allocations.erase(handle);
  s.vram_used -= is_vram ? mapping.size : 0;
  fallocate(s.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, handle, mapping.size);
  return 0;
}

int map(u64 handle) {
  std::lock_guard lock(state().mutex);
  Mapping mapping = state().allocations.at(handle).mapping;
  state().page_table[mapping.start] = mapping;
  return 0;
}

int unmap(u64 handle) {
  std::lock_guard lock(state().mutex);
  state().page_table.erase(state().allocations.at(handle).mapping.start);
  return 0;
}

void map_at(u64 address, u64 size, u64 physical) {
  std::lock_guard lock(state().mutex);
  state().page_table[address] = {address, size, state().physical + physical};
}

void unmap_at(u64 address) {
  std::lock_guard lock(state().mutex);
  state().page_table.erase(address);
}

u64 available() {
  std::lock_guard lock(state().mutex);
  return VRAM_BYTES - state().vram_used;
}

}  // namespace memory
