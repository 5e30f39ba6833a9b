// XLA's allocators. JAX has no way to replace them, so the functions that its libraries import are replaced.

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "pool.h"

namespace {

const Pool* pool;

// In the loaded libraries whose paths hold `files`, `function` is to stand for the imported `name`.
struct Redirection {
  const char *files, *name;
  void* function;
};

int redirect_in(dl_phdr_info* library, size_t, void* argument) {
  const auto& wanted = *static_cast<Redirection*>(argument);
  if (!std::strstr(library->dlpi_name, wanted.files)) return 0;
  uintptr_t base = library->dlpi_addr, tags[DT_NUM] = {};
  for (auto* segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
    if (segment->p_type == PT_DYNAMIC)
      for (auto* entry = reinterpret_cast<Elf64_Dyn*>(base + segment->p_vaddr); entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag < DT_NUM) tags[entry->d_tag] = entry->d_un.d_val;
  // glibc has added the base to the addresses among these.
  auto* symbols = reinterpret_cast<Elf64_Sym*>(tags[DT_SYMTAB]);
  auto* names = reinterpret_cast<char*>(tags[DT_STRTAB]);
  const int tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
  for (auto [start, size] : tables)
    for (uintptr_t at = tags[start]; at < tags[start] + tags[size]; at += sizeof(Elf64_Rela)) {
      const auto& relocation = *reinterpret_cast<Elf64_Rela*>(at);
      if (std::strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, wanted.name)) continue;
      uintptr_t slot = base + relocation.r_offset, page = getpagesize();
      if (!mprotect(reinterpret_cast<void*>(slot / page * page), page, PROT_READ | PROT_WRITE))
        *reinterpret_cast<void**>(slot) = wanted.function;
    }
  return 0;
}

template <class Function>
void redirect(const char* files, const char* name, Function* function) {
  Redirection wanted{files, name, reinterpret_cast<void*>(function)};
  dl_iterate_phdr(redirect_in, &wanted);
}

// On the CPU, each buffer is one posix_memalign.

constexpr size_t buffer_alignment = 64;

int allocate_on_host(void** pointer, size_t alignment, size_t size) {
  if (alignment != buffer_alignment || !pool->is_guarding()) return posix_memalign(pointer, alignment, size);
  return (*pointer = pool->take(size)) ? 0 : ENOMEM;
}

void free_on_host(void* pointer) {
  if (!pointer || reinterpret_cast<uintptr_t>(pointer) % buffer_alignment || !pool->give_back(pointer)) free(pointer);
}

// With the `cuda_async` allocator, each buffer is one cuMemAllocFromPoolAsync, which XLA looks up at its first use.

constexpr int cuda_out_of_memory = 2;
int own_device;
int (*get_device)(int*);
int (*usual_allocate)(void**, size_t, void*, void*);
int (*usual_free)(void*, void*);

int allocate_on_gpu(void** pointer, size_t size, void* cuda_pool, void* stream) {
  int device;
  if (!size || get_device(&device) || device != own_device) return usual_allocate(pointer, size, cuda_pool, stream);
  return (*pointer = pool->take(size)) ? 0 : cuda_out_of_memory;
}

int free_on_gpu(void* pointer, void* stream) { return pool->give_back(pointer) ? 0 : usual_free(pointer, stream); }

template <class Function>
void load(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
}

void* look_up(void* library, const char* name) {
  bool allocates = !std::strcmp(name, "cuMemAllocFromPoolAsync");
  if (!allocates && std::strcmp(name, "cuMemFreeAsync")) return dlsym(library, name);
  load(library, "cuCtxGetDevice", get_device);
  load(library, "cuMemAllocFromPoolAsync", usual_allocate);
  load(library, "cuMemFreeAsync", usual_free);
  return allocates ? reinterpret_cast<void*>(allocate_on_gpu) : reinterpret_cast<void*>(free_on_gpu);
}

}  // namespace

extern "C" void muster_install_on_host(const Pool* own, const char* files) {
  pool = own;
  redirect(files, "free", free_on_host);
  redirect(files, "posix_memalign", allocate_on_host);
}

extern "C" void muster_install_on_gpu(const Pool* own, const char* files, int device) {
  pool = own, own_device = device;
  redirect(files, "dlsym", look_up);
}
