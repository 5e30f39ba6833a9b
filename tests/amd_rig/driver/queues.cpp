// The command processor: one thread for each queue, which takes AQL packets off its ring in order.
#include <dlfcn.h>
#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa_ext_amd.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <thread>

#include "driver.h"

namespace {

union Packet {
  u16 header;
  hsa_kernel_dispatch_packet_t dispatch;
  hsa_barrier_and_packet_t barrier;
  hsa_amd_barrier_value_packet_t barrier_value;
};

amd_signal_t& signal_of(hsa_signal_t handle) { return *(amd_signal_t*)handle.handle; }

bool holds(const hsa_amd_barrier_value_packet_t& barrier) {
  i64 value = signal_of(barrier.signal).value & barrier.mask;
  switch (barrier.cond) {
    case HSA_SIGNAL_CONDITION_EQ: return value == barrier.value;
    case HSA_SIGNAL_CONDITION_NE: return value != barrier.value;
    case HSA_SIGNAL_CONDITION_LT: return value < barrier.value;
    default: return value >= barrier.value;
  }
}

void complete(hsa_signal_t handle, u64 started) {
  if (!handle.handle) return;
  amd_signal_t& signal = signal_of(handle);
  u32 event =
      signal.event_mailbox_ptr ? signal.event_id : 0;  // Once its value drops, the signal may be freed.
  signal.start_ts = started;
  signal.end_ts = nanoseconds();
  __atomic_sub_fetch(&signal.value, 1, __ATOMIC_SEQ_CST);
  if (event) events::set(event);
}

class Queue {
 public:
  explicit Queue(const kfd_ioctl_create_queue_args& request)
      : ring((Packet*)request.ring_base_address),
        length(request.ring_size / sizeof(Packet)),
        queue(*(amd_queue_t*)(request.read_pointer_address - offsetof(amd_queue_t, read_dispatch_id))),
        thread([this] { serve(); }) {}

  void stop() {
    stopped = true;
    thread.join();
  }

 private:
  Packet* ring;
  u64 length;
  amd_queue_t& queue;
  std::atomic<bool> stopped = false;
  std::thread thread;

  // A doorbell here is plain memory, so the thread polls, ever more slowly. False if the queue is destroyed.
  bool wait_until(auto condition) {
    for (u64 since = nanoseconds(); !stopped && !condition();)
      usleep(std::min<u64>((nanoseconds() - since) / 8000, 2000));
    return !stopped;
  }

  void serve() {
    for (u64 index = queue.read_dispatch_id;; index++) {
      Packet& packet = ring[index % length];
      auto type = [&] { return __atomic_load_n(&packet.header, __ATOMIC_ACQUIRE) & 0xff; };
      if (!wait_until([&] { return index < queue.write_dispatch_id && type() != HSA_PACKET_TYPE_INVALID; }))
        return;
      u64 started = nanoseconds();
      try {
        process(packet, type());
      } catch (PageFault fault) {
        return events::report_page_fault(fault.address);  // As on hardware, the packet never completes.
      }
      hsa_signal_t completion = packet.dispatch.completion_signal;  // Every type of packet ends with it.
      packet.header = HSA_PACKET_TYPE_INVALID;
      __atomic_store_n(&queue.read_dispatch_id, index + 1, __ATOMIC_RELEASE);
      complete(completion, started);
    }
  }

  void process(const Packet& packet, int type) {
    // The format of a packet of PM4 commands. The runtime sends them to invalidate caches, and there are
    // none.
    constexpr int PM4 = 1;
    int format = type == HSA_PACKET_TYPE_VENDOR_SPECIFIC ? packet.barrier_value.header.AmdFormat : 0;
    if (type == HSA_PACKET_TYPE_KERNEL_DISPATCH) {
      run_dispatch(&packet, &queue);
    } else if (type == HSA_PACKET_TYPE_BARRIER_AND) {
      for (hsa_signal_t signal : packet.barrier.dep_signal)
        wait_until([&] { return !signal.handle || !signal_of(signal).value; });
    } else if (format == HSA_AMD_PACKET_TYPE_BARRIER_VALUE) {
      wait_until([&] { return !packet.barrier_value.signal.handle || holds(packet.barrier_value); });
    } else if (format != PM4) {
      fatal("unknown packet of type " + std::to_string(type) + " and format " + std::to_string(format));
    }
  }
};

std::mutex mutex;
std::deque<Queue>& all = *new std::deque<Queue>;

}  // namespace

namespace queues {

int create(kfd_ioctl_create_queue_args& request) {
  if (request.queue_type != KFD_IOC_QUEUE_TYPE_COMPUTE_AQL) return EINVAL;
  std::lock_guard lock(mutex);
  request.queue_id = all.size();
  request.doorbell_offset = DOORBELL_PAGE + 8 * request.queue_id;
  all.emplace_back(request);
  return 0;
}

int destroy(u32 id) {
  std::lock_guard lock(mutex);
  all.at(id).stop();
  return 0;
}

}  // namespace queues

// HIP would rather spin than sleep while it waits, which here takes a core from the device. That is only a
// hint.
hsa_signal_value_t hsa_signal_wait_scacquire(hsa_signal_t signal, hsa_signal_condition_t condition,
                                             hsa_signal_value_t value, u64 timeout, hsa_wait_state_t) {
  static auto wait =
      (decltype(&hsa_signal_wait_scacquire))dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY), __func__);
  return wait(signal, condition, value, timeout, HSA_WAIT_STATE_BLOCKED);
}
