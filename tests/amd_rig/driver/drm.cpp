// The calls to libdrm by which the runtime names a device and maps virtual memory.
// A buffer object's handle is its physical address.
#include <amdgpu.h>
#include <amdgpu_drm.h>
#include <unistd.h>

#include "driver.h"

constexpr int PAGE_BITS = 12;

extern "C" {

int drmOpenRender(int) { return memory::open_node(); }

int drmClose(int file) { return close(file); }

int amdgpu_device_initialize(int, u32* major, u32* minor, amdgpu_device_handle* device) {
  *major = 3;
  *minor = 57;
  *device = (amdgpu_device_handle)(u64)GPU_ID;
  return 0;
}

int amdgpu_device_deinitialize(amdgpu_device_handle) { return 0; }

int amdgpu_device_get_fd(amdgpu_device_handle) {
  static int file = memory::open_node();
  return file;
}

const char* amdgpu_get_marketing_name(amdgpu_device_handle) { return "Simulated AMD GPU"; }

int amdgpu_query_gpu_info(amdgpu_device_handle, amdgpu_gpu_info* info) {
  *info = {.gpu_counter_freq = 100'000};
  return 0;
}

int amdgpu_bo_import(amdgpu_device_handle, amdgpu_bo_handle_type, u32 dmabuf,
                     amdgpu_bo_import_result* result) {
  *result = {};
  return pread(dmabuf, &result->buf_handle, sizeof result->buf_handle, 0) < 0;
}

int amdgpu_bo_export(amdgpu_bo_handle buffer, amdgpu_bo_handle_type, u32* handle) {
  *handle = (u64)buffer >> PAGE_BITS;
  return 0;
}

int amdgpu_bo_free(amdgpu_bo_handle) { return 0; }

int drmCommandWriteRead(int, unsigned long command, void* argument, unsigned long) {
  if (command != DRM_AMDGPU_GEM_MMAP) fatal("unknown DRM command " + std::to_string(command));
  auto& request = *(drm_amdgpu_gem_mmap*)argument;
  request.out.addr_ptr = u64(request.in.handle) << PAGE_BITS;
  return 0;
}

int amdgpu_bo_va_op(amdgpu_bo_handle buffer, u64 offset, u64 size, u64 address, u64, u32 operation) {
  if (operation == AMDGPU_VA_OP_MAP)
    memory::map_at(address, size, (u64)buffer + offset);
  else
    memory::unmap_at(address);
  return 0;
}
}
