// The parts of the mock kernel driver. Their state is never destroyed, because the runtime still calls them
// at exit.
#pragma once

#include <linux/kfd_ioctl.h>
#include <time.h>

#include "../common.h"

// The same as in topology.py.
constexpr u32 GPU_ID = 4242;
constexpr u64 VRAM_BYTES = 8ull << 30;

// Physical memory is one sparse file, which also stands for every device node. These offsets in it are set
// aside.
constexpr u64 EVENT_PAGE = 0x1000, DOORBELL_PAGE = 0x10000, FIRST_ALLOCATION = 0x100000;

// Functions that serve an ioctl return 0 or an errno.
namespace memory {
int open_node();
int allocate(kfd_ioctl_alloc_memory_of_gpu_args&);
int free(u64 handle);
int map(u64 handle);
int unmap(u64 handle);
void map_at(u64 address, u64 size, u64 physical);
void unmap_at(u64 address);
u64 available();
}  // namespace memory

namespace events {
int create(kfd_ioctl_create_event_args&);
int set(u32 id);
int reset(u32 id);
int wait(kfd_ioctl_wait_events_args&);
void report_page_fault(u64 address);
}  // namespace events

namespace queues {
int create(kfd_ioctl_create_queue_args&);
int destroy(u32 id);
}  // namespace queues
