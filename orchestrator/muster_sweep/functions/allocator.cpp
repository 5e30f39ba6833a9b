// The native side of an array library's allocator. It asks Python for memory, and queues what is freed.
//
// Freeing cannot call Python: arrays are also freed while an exception is on its way, and at exit.
// One of MUSTER_NUMPY, MUSTER_CUPY, MUSTER_TORCH_CPU and MUSTER_TORCH_GPU is defined.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <new>
#include <unordered_map>
#include <vector>

namespace {

struct Ledger {
  std::mutex mutex;
  std::unordered_map<void*, size_t> sizes;
  std::vector<void*> freed;
};

// It is never destroyed, since a library may free its memory later than that.
Ledger& ledger = *new Ledger;
void* (*take_from_python)(size_t);

void* take(size_t size) {
  void* pointer = take_from_python(size);
  if (pointer) {
    std::lock_guard lock(ledger.mutex);
    ledger.sizes[pointer] = size;
  }
  return pointer;
}

[[maybe_unused]] void* take_or_throw(size_t size) {
  if (void* pointer = take(size)) return pointer;
  throw std::bad_alloc();
}

// False if the memory is not ours.
bool give_back(void* pointer) {
  std::lock_guard lock(ledger.mutex);
  if (!ledger.sizes.erase(pointer)) return false;
  ledger.freed.push_back(pointer);
  return true;
}

}  // namespace

extern "C" void muster_connect(void* (*take)(size_t)) { take_from_python = take; }

extern "C" void* muster_next_freed() {
  std::lock_guard lock(ledger.mutex);
  if (ledger.freed.empty()) return nullptr;
  void* pointer = ledger.freed.back();
  ledger.freed.pop_back();
  return pointer;
}

#if defined(MUSTER_CUPY) || defined(MUSTER_TORCH_GPU)

// PyTorch also passes a device and a stream, which the pool does not need.
extern "C" void* muster_allocate(size_t size, int, void*) { return take_or_throw(size); }
extern "C" void* muster_try_allocate(size_t size) { return take(size); }
extern "C" void muster_free(void* pointer, size_t, int, void*) { give_back(pointer); }

#elif defined(MUSTER_NUMPY)

namespace {

void* allocate(void*, size_t size) { return take(size); }

void* allocate_zeroed(void*, size_t count, size_t size) {
  void* pointer = take(count * size);
  return pointer ? std::memset(pointer, 0, count * size) : nullptr;
}

void* resize(void*, void* old, size_t size) {
  void* pointer = take(size);
  if (pointer && old) {
    {
      std::lock_guard lock(ledger.mutex);
      std::memcpy(pointer, old, std::min(size, ledger.sizes.at(old)));
    }
    give_back(old);
  }
  return pointer;
}

void release(void*, void* pointer, size_t) { give_back(pointer); }

}  // namespace

// Version 1 of NumPy's PyDataMem_Handler.
struct Handler {
  char name[127] = "muster";
  uint8_t version = 1;
  void* context = nullptr;
  decltype(&allocate) malloc = allocate;
  decltype(&allocate_zeroed) calloc = allocate_zeroed;
  decltype(&resize) realloc = resize;
  decltype(&release) free = release;
};

extern "C" {
Handler muster_handler;
}

#elif defined(MUSTER_TORCH_CPU)

#include <c10/core/CPUAllocator.h>

namespace {

// Only the calling thread asks Python. Another could wait for the GIL while its holder waits for that thread.
thread_local bool is_guarding;
c10::Allocator* usual;

void release(void* pointer) {
  if (!give_back(pointer)) usual->raw_deallocate(pointer);
}

struct Guarded final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* pointer = is_guarding && size ? take_or_throw(size) : usual->raw_allocate(size);
    return {pointer, pointer, release, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { std::memcpy(to, from, size); }
};

}  // namespace

extern "C" void muster_guard(bool on) {
  if (!usual) {
    usual = c10::GetCPUAllocator();
    c10::SetCPUAllocator(new Guarded, UINT8_MAX);
  }
  is_guarding = on;
}

#endif
