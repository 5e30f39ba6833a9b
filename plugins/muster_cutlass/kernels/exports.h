// The three symbols of a library step. The including file has defined the device-level `Operator`, the
// symbols' PARAMETERS, their NAMES, `arguments` and LAUNCH.
#pragma once

#include <cstdio>

#include "trace.h"

extern "C" const char *cutlass_supports(PARAMETERS) {
  const char *trace = nullptr;
  listener = &trace;
  cutlass::Status status = Operator::can_implement(arguments(NAMES));
  listener = nullptr;
  if (status == cutlass::Status::kSuccess) return nullptr;

  static thread_local char reason[400];
  const char *text = cutlassGetStatusString(status);
  if (trace) {
    const char *label = std::strstr(trace, "CAN IMPLEMENT:");
    text = label ? label + std::strlen("CAN IMPLEMENT:") : trace;
    text += std::strspn(text, "\" ");
  }
  std::snprintf(reason, sizeof reason, "can_implement: %.*s", int(std::strcspn(text, "\"\\")), text);
  return reason;
}

extern "C" size_t cutlass_workspace_size(PARAMETERS) { return Operator::get_workspace_size(arguments(NAMES)); }

// Returns a cutlass::Status.
extern "C" int cutlass_run(PARAMETERS) {
  Operator op;
  cutlass::Status status = op.initialize(arguments(NAMES), workspace, stream);
  return int(status == cutlass::Status::kSuccess ? LAUNCH(op) : status);
}
