// PyTorch's allocator on the CPU.

#include <c10/core/CPUAllocator.h>

#include <cstring>
#include <new>

#include "pool.h"

namespace {

const Pool* pool;
c10::Allocator* usual;

void release(void* pointer) {
  if (!pool->give_back(pointer)) usual->raw_deallocate(pointer);
}

struct Guarded final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* pointer = size && pool->is_guarding() ? pool->take(size) : usual->raw_allocate(size);
    if (size && !pointer) throw std::bad_alloc();
    return {pointer, pointer, release, c10::Device(c10::DeviceType::CPU)};
  }
  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t size) const override { std::memcpy(to, from, size); }
};

}  // namespace

extern "C" void muster_install(const Pool* own) {
  if (pool) return;
  pool = own, usual = c10::GetCPUAllocator();
  c10::SetCPUAllocator(new Guarded, UINT8_MAX);
}
