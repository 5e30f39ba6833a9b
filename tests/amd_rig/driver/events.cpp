// The interrupts that the runtime sleeps on: completed signals, and page faults.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <span>
#include <vector>

#include "driver.h"

namespace {

struct Event {
  u32 type = KFD_IOC_EVENT_SIGNAL;
  bool auto_reset = false, is_set = false;
  // Counts the times that it was set, so that every waiter sees each of them.
  u64 age = 1;
};

struct State {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<Event> events{1};  // No event has the id 0.
  u64 fault_address = 0;
};

State& state() {
  static State& only = *new State;
  return only;
}

void raise(Event& event) {
  event.is_set = true;
  event.age++;
  state().changed.notify_all();
}

// The age that a waiter saw last. Older kernel headers have no name for it.
u64& last_age(kfd_event_data& waiter) { return *(u64*)&waiter; }

bool has_fired(kfd_event_data& waiter) {
  Event& event = state().events.at(waiter.event_id);
  return event.is_set ||
         (event.type == KFD_IOC_EVENT_SIGNAL && last_age(waiter) && last_age(waiter) != event.age);
}

void deliver(kfd_event_data& waiter) {
  Event& event = state().events.at(waiter.event_id);
  if (event.auto_reset) event.is_set = false;
  if (event.type == KFD_IOC_EVENT_SIGNAL && last_age(waiter)) last_age(waiter) = event.age;
  if (event.type == KFD_IOC_EVENT_MEMORY) {
    waiter.memory_exception_data.failure.NotPresent = 1;
    waiter.memory_exception_data.va = state().fault_address;
    waiter.memory_exception_data.gpu_id = GPU_ID;
  }
}

}  // namespace

namespace events {

int create(kfd_ioctl_create_event_args& request) {
  std::lock_guard lock(state().mutex);
  if (state().events.size() == KFD_SIGNAL_EVENT_LIMIT) return ENOSPC;
  request.event_id = request.event_slot_index = request.event_trigger_data = state().events.size();
  request.event_page_offset = EVENT_PAGE;
  state().events.push_back({request.event_type, request.auto_reset != 0});
  return 0;
}

int set(u32 id) {
  std::lock_guard lock(state().mutex);
  raise(state().events.at(id));
  return 0;
}

int reset(u32 id) {
  std::lock_guard lock(state().mutex);
  state().events.at(id).is_set = false;
  return 0;
}

int wait(kfd_ioctl_wait_events_args& request) {
  std::span waiters((kfd_event_data*)request.events_ptr, request.num_events);
  auto is_over = [&] {
    return request.wait_for_all ? std::ranges::all_of(waiters, has_fired)
                                : std::ranges::any_of(waiters, has_fired);
  };
  std::unique_lock lock(state().mutex);
  bool fired = state().changed.wait_for(lock, std::chrono::milliseconds(request.timeout), is_over);
  request.wait_result = fired ? KFD_IOC_WAIT_RESULT_COMPLETE : KFD_IOC_WAIT_RESULT_TIMEOUT;
  for (auto& waiter : waiters)
    if (fired && has_fired(waiter)) deliver(waiter);
  return 0;
}

void report_page_fault(u64 address) {
  std::lock_guard lock(state().mutex);
  state().fault_address = address & ~0xfffull;  // Hardware reports the page.
  for (Event& event : state().events)
    if (event.type == KFD_IOC_EVENT_MEMORY) raise(event);
}

}  // namespace events
