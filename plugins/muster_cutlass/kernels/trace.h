// can_implement gives its reasons only to CUTLASS's debug trace, so listen to that. Include this file first.
#pragma once

#include <cstring>

#include <cutlass/trace.h>

// Where the first complaint goes, as the text of the trace's source, while someone listens.
static thread_local const char **listener;

static inline void hear(const char *text) {
  if (listener && !*listener && (std::strstr(text, "CAN IMPLEMENT") || std::strstr(text, "kError")))
    *listener = text;
}

#ifndef __CUDA_ARCH__
#undef CUTLASS_TRACE_HOST
#define CUTLASS_TRACE_HOST(...) { hear(#__VA_ARGS__); }
#endif
