// The native side of a GPU's pool. It asks Python for memory, and queues what is freed.
//
// Freeing cannot call Python: arrays are also freed while an exception is on its way, and at exit.

#include <mutex>
#include <new>
#include <unordered_set>
#include <vector>

#include "pool.h"

namespace {

struct Ledger {
  std::mutex mutex;
  std::unordered_set<void*> live;
  std::vector<void*> freed;
};

// It is never destroyed, since a library may free its memory later than that.
Ledger& ledger = *new Ledger;
void* (*take_from_python)(size_t);

}  // namespace

extern "C" {

void muster_connect(void* (*take)(size_t)) { take_from_python = take; }

void* muster_take(size_t size) {
  void* pointer = take_from_python(size);
  if (pointer) {
    std::lock_guard lock(ledger.mutex);
    ledger.live.insert(pointer);
  }
  return pointer;
}

// This is also PyTorch's `free`, whose other arguments are not needed.
bool muster_give_back(void* pointer) {
  std::lock_guard lock(ledger.mutex);
  if (!ledger.live.erase(pointer)) return false;
  ledger.freed.push_back(pointer);
  return true;
}

void* muster_take_or_throw(size_t size) {
  if (void* pointer = muster_take(size)) return pointer;
  throw std::bad_alloc();
}

void* muster_next_freed() {
  std::lock_guard lock(ledger.mutex);
  if (ledger.freed.empty()) return nullptr;
  void* pointer = ledger.freed.back();
  ledger.freed.pop_back();
  return pointer;
}

Pool muster_pool{[] { return true; }, muster_take, muster_give_back, nullptr};
}
