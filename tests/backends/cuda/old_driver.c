// Enough of libcuda to list COUNT GPUs. API is the CUDA version that it offers, and INIT what cuInit returns.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) { return atoi(getenv("INIT")); }
int cuDriverGetVersion(int* version) { return *version = atoi(getenv("API")), 0; }
int cuDeviceGetCount(int* count) { return *count = atoi(getenv("COUNT")), 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int size, int device) { return strcpy(name, "Mock GPU"), 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { return *value = which == 76 ? 0 : 9, 0; }
int cuDeviceTotalMem_v2(size_t* size, int device) { return *size = 1 << 30, 0; }
int cuDevicePrimaryCtxRetain(void** context, int device) { return printf("%d ", device), fflush(stdout); }
int cuGetErrorName(int status, const char** name) { return 1; }
int cuGetErrorString(int status, const char** text) { return 1; }
