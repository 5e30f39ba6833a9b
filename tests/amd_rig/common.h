// What the mock driver and the interpreter share.
#pragma once

#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <string>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

// The rig never guesses: whatever it does not model ends the process.
[[noreturn]] inline void fatal(const std::string& message) {
  fprintf(stderr, "amd_rig: %s\n", message.c_str());
  abort();
}

inline std::string setting(const char* name) {
  const char* value = getenv(name);
  if (!value) fatal(std::string(name) + " is not set");
  return value;
}

// Where LDS and scratch memory appear among flat addresses.
constexpr u64 LDS_APERTURE = 1ull << 48, SCRATCH_APERTURE = 2ull << 48;

// A run of the device's addresses, and the host memory behind it.
struct Mapping {
  u64 start = 0, size = 0;
  u8* host = nullptr;

  bool holds(u64 address, u64 bytes) const { return address >= start && address - start + bytes <= size; }
};

// Thrown by an access to an address that is not mapped on the device.
struct PageFault {
  u64 address;
};

// From the driver. Throws PageFault.
Mapping find_mapping(u64 address);

// From the interpreter: runs one AQL dispatch packet to its end. Throws PageFault.
void run_dispatch(const void* packet, const void* queue);

inline u64 nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_RAW, &now);
  return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}
