// NumPy's allocator. A handler that is set holds for one thread, so the default handler is changed in place.

#include <cstdint>
#include <cstring>

#include "pool.h"

// Version 1 of NumPy's PyDataMem_Handler.
struct Handler {
  char name[127];
  uint8_t version;
  void* context;
  void* (*malloc)(void*, size_t);
  void* (*calloc)(void*, size_t, size_t);
  void* (*realloc)(void*, void*, size_t);
  void (*free)(void*, void*, size_t);
};

namespace {

const Pool* pool;
Handler usual;

void* allocate(void* context, size_t size) {
  return pool->is_guarding() ? pool->take(size) : usual.malloc(context, size);
}

void* allocate_zeroed(void* context, size_t count, size_t size) {
  if (!pool->is_guarding()) return usual.calloc(context, count, size);
  void* pointer = pool->take(count * size);
  return pointer ? std::memset(pointer, 0, count * size) : nullptr;
}

void* resize(void* context, void* old, size_t size) {
  ptrdiff_t had = pool->size_of(old);
  if (had < 0) return usual.realloc(context, old, size);
  void* pointer = pool->take(size);
  if (pointer) {
    std::memcpy(pointer, old, size < size_t(had) ? size : had);
    pool->give_back(old);
  }
  return pointer;
}

void release(void* context, void* pointer, size_t size) {
  if (!pool->give_back(pointer)) usual.free(context, pointer, size);
}

}  // namespace

extern "C" void muster_install(const Pool* own, Handler* handler) {
  if (pool) return;
  pool = own, usual = *handler;
  handler->free = release, handler->realloc = resize;
  handler->malloc = allocate, handler->calloc = allocate_zeroed;
}
