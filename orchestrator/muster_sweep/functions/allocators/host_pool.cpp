// The host's pool. Each allocation is poisoned, and ends at an unmapped page.
//
// It never calls Python, since a thread that allocates could wait for the GIL while its holder waits for that thread.

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "pool.h"

// host_pool.py declares these two again.
struct Settings {
  // Unmapped bytes on each side of a mapping, and checked ones before an allocation.
  size_t guard, lead;
  // Mapped bytes after an allocation, and how many of those are checked.
  size_t margin, band;
  size_t alignment, limit, most_spare;
  // The byte at an address is the one at that address modulo 8.
  uint64_t poison;
};

struct Fault {
  enum : int64_t { none, write_past, write_before, past_limit, no_memory } kind;
  size_t distance, size;
};

namespace {

constexpr size_t huge_pages_from = 16 << 20;

// An allocation at the end of mapped memory. Its bands of poison reach from `low` to `high`.
struct Block {
  char *mapping, *low, *pointer, *high;
  size_t mapped, size;
  uint64_t poison;
};

struct State {
  std::mutex mutex;
  Settings settings;
  Fault fault;
  std::map<char*, Block> live;
  std::multimap<size_t, char*> spare;
  size_t live_bytes, spare_bytes;
};

// It is never destroyed, since a library may free its memory later than that.
State& state = *new State();
std::atomic<bool> is_guarding;

void lock() { state.mutex.lock(); }
void unlock() { state.mutex.unlock(); }
[[maybe_unused]] const int held_across_forks = pthread_atfork(lock, unlock, unlock);

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

void note(Fault fault) {
  if (state.fault.kind == Fault::none) state.fault = fault;
}

char poison_at(const Block& block, const char* address) {
  return static_cast<char>(block.poison >> reinterpret_cast<uintptr_t>(address) % 8 * 8);
}

// The first and the last byte of a band that have changed, or nulls. The band is poisoned again.
std::pair<char*, char*> mend(const Block& block, char* start, char* end) {
  bool repeats = end - start <= 8 || !std::memcmp(start, start + 8, end - start - 8);
  char *first = nullptr, *last = nullptr;
  for (char* at = start; at < end && (first || !repeats || at < start + 8); at++)
    if (*at != poison_at(block, at)) {
      *(last = at) = poison_at(block, at);
      first = first ? first : at;
    }
  return {first, last};
}

void examine(const Block& block) {
  char* end = block.pointer + block.size;
  if (char* last = mend(block, end, block.high).second) note({Fault::write_past, size_t(last - end + 1), block.size});
  if (char* first = mend(block, block.low, block.pointer).first)
    note({Fault::write_before, size_t(block.pointer - first), block.size});
}

void unmap(char* mapping, size_t size) { munmap(mapping - state.settings.guard, size + 2 * state.settings.guard); }

char* map(size_t size) {
  if (auto spare = state.spare.extract(size)) {
    state.spare_bytes -= size;
    return spare.mapped();
  }
  size_t guard = state.settings.guard;
  void* reserved = mmap(nullptr, size + 2 * guard, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return nullptr;
  char* mapping = static_cast<char*>(reserved) + guard;
  if (mprotect(mapping, size, PROT_READ | PROT_WRITE)) {
    unmap(mapping, size);
    return nullptr;
  }
  if (size >= huge_pages_from) madvise(mapping, size, MADV_HUGEPAGE);
  return mapping;
}

void keep(char* mapping, size_t size) {
  state.spare.emplace(size, mapping);
  state.spare_bytes += size;
  while (state.spare_bytes > state.settings.most_spare) {
    auto largest = state.spare.extract(std::prev(state.spare.end()));
    unmap(largest.mapped(), largest.key());
    state.spare_bytes -= largest.key();
  }
}

// Its mapping is null if there is no memory.
Block place(size_t size) {
  std::lock_guard lock(state.mutex);
  const Settings& settings = state.settings;
  size_t page = getpagesize(), padded = round_up(std::clamp<size_t>(size, 1, settings.limit), settings.alignment);
  size_t needed = round_up(settings.lead + padded + settings.margin, page);
  // With few sizes, spare memory often fits.
  size_t mapped = round_up(needed, std::max(size_t(1) << (61 - __builtin_clzl(needed)), page));
  bool fits = state.live_bytes + mapped <= settings.limit;
  char* mapping = fits ? map(mapped) : nullptr;
  if (!mapping) {
    note({fits ? Fault::no_memory : Fault::past_limit, 0, size});
    return {};
  }
  state.live_bytes += mapped;
  char* end = mapping + mapped - settings.margin;
  return {mapping, end - padded - settings.lead, end - padded, end + settings.band, mapped, size, settings.poison};
}

ptrdiff_t size_of(void* pointer) {
  std::lock_guard lock(state.mutex);
  auto found = state.live.find(static_cast<char*>(pointer));
  return found == state.live.end() ? -1 : ptrdiff_t(found->second.size);
}

}  // namespace

extern "C" {

void muster_configure(const Settings* settings) {
  std::lock_guard lock(state.mutex);
  state.settings = *settings;
}

void muster_guard(bool on) { is_guarding = on; }

void* muster_take(size_t size) {
  Block block = place(size);
  if (!block.mapping) return nullptr;
  std::fill(reinterpret_cast<uint64_t*>(block.low), reinterpret_cast<uint64_t*>(block.high), block.poison);
  std::lock_guard lock(state.mutex);
  state.live[block.pointer] = block;
  return block.pointer;
}

bool muster_give_back(void* pointer) {
  std::lock_guard lock(state.mutex);
  auto entry = state.live.extract(static_cast<char*>(pointer));
  if (!entry) return false;
  const Block& block = entry.mapped();
  examine(block);
  state.live_bytes -= block.mapped;
  keep(block.mapping, block.mapped);
  return true;
}

bool muster_holds(char* address) {
  std::lock_guard lock(state.mutex);
  auto next = state.live.upper_bound(address);
  if (next == state.live.begin()) return false;
  const Block& block = std::prev(next)->second;
  return address < block.pointer + block.size;
}

// Examine what is still allocated, and hand over the first fault since the last call.
void muster_settle(Fault* fault) {
  std::lock_guard lock(state.mutex);
  for (const auto& entry : state.live) examine(entry.second);
  *fault = std::exchange(state.fault, {});
}

Pool muster_pool{[] { return is_guarding.load(); }, muster_take, muster_give_back, size_of};
}
