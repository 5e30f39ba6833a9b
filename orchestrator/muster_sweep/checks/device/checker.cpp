// The device checker, for the host, CUDA and HIP alike. device_interface.py declares its parameters.
#include "expect.h"
#include "findings.h"
#include "loop.h"
#include "periodic.h"
#include "surroundings.h"

static_assert(sizeof(ExpectParams) <= 4096 && sizeof(PeriodicCheckParams) <= 4096, "older GPUs take no more bytes of parameters");

KERNEL(muster_fill, FillParams) {
  const u64 width = params.format.width, per_word = 64 / width;
  FOR_EACH(word, params.window.words) {
    u64 bits = 0;
    for (u64 i = 0; i < per_word; i++) {
      Element at = element_at(params.placement, word * per_word + i);
      u64 number = at.exists ? params.constant : params.padding;
      if (at.exists && params.has_values && (!params.digit_count || unpack(params, at))) {
        const double value = value_at(params.values, at.plane, at.row, at.column, at.part);
        number = encode(params.format, value);
        if (params.panels) params.panels[in_panels(params.values, params.has_panels_of_rows, at.plane, at.row, at.column)] = value;
        if (params.group_ids && params.group_ids[at.plane * params.rows + at.row] < 0) number = params.padding;
      }
      if (at.exists && params.data) number = params.data[at.row];
      bits |= number << (i * width);
    }
    live_word(params.window, word) = params.window.image[word] = bits;
  }
}

KERNEL(muster_poison, PoisonParams) {
  FOR_EACH(word, params.workspace.words) {
    const u64 own = own_bits(params.workspace, word);
    params.workspace.live[word] = (params.workspace.byte * kEveryByte & own) | (kCanary & ~own);
  }
}

// Copies a prepared buffer, with the canary that should surround it.
KERNEL(muster_keep, KeepParams) {
  FOR_EACH(word, params.prepared.words) {
    const u64 own = own_bits(params.prepared, word);
    params.image[word] = (params.prepared.live[word] & own) | (kCanary & ~own);
  }
}

KERNEL(muster_guard, GuardParams) {
  Slot found = {};
  FOR_EACH(word, params.window.words) restore(found, params.buffer, word, params.window.live[word], params.window.image[word]);
  if (found.changed) atomic_max(&params.slot->changed, found.changed);
}

DEVICE void check_output(const CheckParams &params, u64 index, u64 word, Slot &found) {
  const Output &output = params.buffers.outputs[index];
  const DeviceWindow &window = params.buffers.windows[index];
  const u64 width = output.format.width, per_word = 64 / width;
  u64 &live = live_word(window, word);
  const OutputWord seen = {index, word, live, earlier_bits(params.launch, output.remembered, word, live)};
  const u64 image = window.image[word];
  live = image;
  for (u64 i = 0; i < per_word; i++) judge(found, output, seen, word * per_word + i, i * width, image, output.limits[word * per_word + i]);
}

// Judges a launch, and puts back every byte that it changed.
KERNEL(muster_check, CheckParams) {
  const Guarded &buffers = params.buffers;
  begin_check(params.launch, buffers.outputs[0]);
  Slot found = {};
  for (u64 buffer = 0; buffer < buffers.output_count; buffer++) {
    FOR_EACH(word, buffers.windows[buffer].words) check_output(params, buffer, word, found);
  }
  for (u64 buffer = buffers.output_count; buffer < buffers.count; buffer++) {
    const DeviceWindow window = buffers.windows[buffer];
    FOR_EACH(word, window.words) restore(found, buffer, word, live_word(window, word), window.image[word]);
  }
  end_check(params, found);
}
