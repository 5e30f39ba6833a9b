// /dev/kfd and its topology in sysfs, put in place by preloading these functions over the C library's.
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <string_view>

#include "driver.h"

#define ORIGINAL(function) ((decltype(&function))dlsym(RTLD_NEXT, #function))

namespace {

int kfd = -1;

std::string redirected(std::string_view path) {
  constexpr std::string_view topology = "/sys/devices/virtual/kfd/kfd/topology";
  if (!path.starts_with(topology)) return std::string(path);
  return setting("AMD_RIG_TOPOLOGY") + std::string(path.substr(topology.size()));
}

// Requests that are newer than the kernel headers of some distributions.
constexpr int AVAILABLE_MEMORY = 0x23, EXPORT_DMABUF = 0x24, DEBUG_TRAP = 0x26;

struct ExportRequest {
  u64 handle;
  u32 flags, file;
};

// A dma-buf here is a file that holds the allocation's handle.
int export_dmabuf(ExportRequest& request) {
  request.file = memfd_create("amd_rig_dmabuf", MFD_CLOEXEC);
  return write(request.file, &request.handle, sizeof request.handle) < 0 ? errno : 0;
}

int describe_apertures(kfd_ioctl_get_process_apertures_new_args& request) {
  request.num_of_nodes = 1;
  if (auto* node = (kfd_process_device_apertures*)request.kfd_process_device_apertures_ptr)
    *node = {.lds_base = LDS_APERTURE,
             .lds_limit = LDS_APERTURE + UINT32_MAX,
             .scratch_base = SCRATCH_APERTURE,
             .scratch_limit = SCRATCH_APERTURE + UINT32_MAX,
             .gpuvm_base = 0x10000,
             .gpuvm_limit = (1ull << 47) - 1,
             .gpu_id = GPU_ID};
  return 0;
}

int serve(int number, void* argument) {
#define REQUEST(name) _IOC_NR(AMDKFD_IOC_##name)
#define ARGUMENTS(name) (*(kfd_ioctl_##name##_args*)argument)
  switch (number) {
    case REQUEST(GET_VERSION): ARGUMENTS(get_version) = {1, 15}; return 0;
    case REQUEST(GET_PROCESS_APERTURES_NEW): return describe_apertures(ARGUMENTS(get_process_apertures_new));
    case REQUEST(GET_CLOCK_COUNTERS): {
      u64 now = nanoseconds();
      ARGUMENTS(get_clock_counters) = {now, now, now, 1'000'000'000, GPU_ID};
      return 0;
    }
    case DEBUG_TRAP:
    case REQUEST(SET_XNACK_MODE):
    case REQUEST(SVM): return EPERM;

    case REQUEST(ALLOC_MEMORY_OF_GPU): return memory::allocate(ARGUMENTS(alloc_memory_of_gpu));
    case REQUEST(FREE_MEMORY_OF_GPU): return memory::free(ARGUMENTS(free_memory_of_gpu).handle);
    case REQUEST(MAP_MEMORY_TO_GPU):
      ARGUMENTS(map_memory_to_gpu).n_success = 1;
      return memory::map(ARGUMENTS(map_memory_to_gpu).handle);
    case REQUEST(UNMAP_MEMORY_FROM_GPU):
      ARGUMENTS(unmap_memory_from_gpu).n_success = 1;
      return memory::unmap(ARGUMENTS(unmap_memory_from_gpu).handle);
    case AVAILABLE_MEMORY: *(u64*)argument = memory::available(); return 0;
    case EXPORT_DMABUF: return export_dmabuf(*(ExportRequest*)argument);

    case REQUEST(CREATE_EVENT): return events::create(ARGUMENTS(create_event));
    case REQUEST(SET_EVENT): return events::set(ARGUMENTS(set_event).event_id);
    case REQUEST(RESET_EVENT): return events::reset(ARGUMENTS(reset_event).event_id);
    case REQUEST(WAIT_EVENTS): return events::wait(ARGUMENTS(wait_events));

    case REQUEST(CREATE_QUEUE): return queues::create(ARGUMENTS(create_queue));
    case REQUEST(DESTROY_QUEUE): return queues::destroy(ARGUMENTS(destroy_queue).queue_id);

    // These change nothing that the rig models.
    case REQUEST(ACQUIRE_VM):
    case REQUEST(ALLOC_QUEUE_GWS):
    case REQUEST(DESTROY_EVENT):
    case REQUEST(SET_CU_MASK):
    case REQUEST(SET_MEMORY_POLICY):
    case REQUEST(SET_SCRATCH_BACKING_VA):
    case REQUEST(SET_TRAP_HANDLER):
    case REQUEST(UPDATE_QUEUE): return 0;
  }
  fatal("unknown ioctl number " + std::to_string(number));
}

}  // namespace

extern "C" {

FILE* fopen(const char* path, const char* mode) { return ORIGINAL(fopen)(redirected(path).c_str(), mode); }

DIR* opendir(const char* path) { return ORIGINAL(opendir)(redirected(path).c_str()); }

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  if (!strcmp(path, "/dev/kfd")) return kfd = memory::open_node();
  if (!strcmp(path, "/dev/dri/renderD128")) return memory::open_node();
  return ORIGINAL(open)(path, flags, mode);
}

int ioctl(int file, unsigned long request, ...) noexcept {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);
  if (kfd < 0 || file != kfd) return ORIGINAL(ioctl)(file, request, argument);
  int error = serve(_IOC_NR(request), argument);
  if (error) errno = error;
  return error ? -1 : 0;
}
}
