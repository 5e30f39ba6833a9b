// What a library's allocator needs of a pool. Each pool exports one of these as `muster_pool`.
#pragma once

#include <cstddef>

struct Pool {
  // Whether allocations are to come from the pool now, in every thread.
  bool (*is_guarding)();
  // Null if there is no memory. The pool keeps the reason.
  void* (*take)(size_t size);
  // False if the memory is not the pool's.
  bool (*give_back)(void* pointer);
  // What was asked of `take`, or -1 if the memory is not the pool's. Only the host's pool has this.
  ptrdiff_t (*size_of)(void* pointer);
};
