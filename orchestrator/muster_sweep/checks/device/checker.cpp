// The device checker, for the host, CUDA and HIP alike. device_interface.py declares its parameters.
#include "ball.h"
#include "findings.h"
#include "loop.h"
#include "operands.h"
#include "periodic.h"
#include "sums.h"

static_assert(sizeof(ExpectParams) <= 4096, "older GPUs take no more bytes of parameters");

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
      }
      bits |= number << (i * width);
    }
    live_word(params.window, word) = params.window.image[word] = bits;
  }
}

// The accumulator, with Σ|a||b| as its magnitude.
DEVICE Ball accumulator(const ExpectParams &params, const Element &at) {
  const Geometry &out = params.placement.geometry;
  const Sum *sum = params.sums + ((u64(at.plane) * out.rows + at.row) * out.columns + at.column) * params.placement.parts;
  return {sum[0].value, params.placement.parts == 2 ? sum[1].value : 0, 0, sum[0].of_magnitudes};
}

DEVICE Ball operand(const ExpectParams &params, const Instruction &instruction, const Ball &acc, const Element &at) {
  Ball x = {instruction.real, instruction.imag};
  if (instruction.opcode == kAcc) x = acc;
  if (instruction.opcode == kInput) {
    const Values &input = params.epilogue_inputs[instruction.index];
    const u64 row = input.rows == 1 ? 0 : at.row, column = input.columns == 1 ? 0 : at.column;
    x = {value_at(input, at.plane, row, column, 0), value_at(input, at.plane, row, column, 1)};
    x.radius = params.bound.d_relative * norm(x);
  }
  x.magnitude = norm(x);
  return x;
}

// Writes the limits of every number in the output's window. Padding gets an empty range.
KERNEL(muster_expect, ExpectParams) {
  const Bound &bound = params.bound;
  const Output &output = params.output;
  bool has_judged = !params.placement.geometry.planes;  // Nothing may be written for an empty output.
  FOR_EACH(position, params.numbers) {
    const Element at = element_at(params.placement, position);
    if (!at.exists) {
      output.limits[position] = {infinity(), -infinity()};
      continue;
    }
    Ball acc = accumulator(params, at), stack[kMaxStack];
    acc.radius = bound.relative * acc.magnitude + bound.floor;
    if (bound.keeps_non_finite && !is_finite(acc.magnitude)) {
      output.limits[position] = {infinity(), not_a_number()};
      has_judged = true;
      continue;
    }
    bool unknown = !(acc.magnitude + acc.radius <= bound.sum_max) || !(norm(acc) + acc.radius <= bound.finished_max);
    if (bound.finished_step) acc.radius += bound.finished_step * (norm(acc) + acc.radius);
    int top = -1;
    for (u64 i = 0; i < params.program.length; i++) {
      const Instruction &instruction = params.program.instructions[i];
      const Opcode opcode = instruction.opcode;
      Ball result;
      if (opcode == kConst || opcode == kAcc || opcode == kInput) {
        result = rounded(bound, operand(params, instruction, acc, at), 1, true, unknown);
        top++;
      } else if (opcode == kDup) {
        result = stack[top++];
      } else if (opcode == kSelect) {
        top -= 3;
        result = selected(stack[top], stack[top + 1], stack[top + 2], stack[top + 3]);
      } else if (is_binary(opcode)) {
        top--;
        result = binary(bound, opcode, stack[top], stack[top + 1], params.placement.parts == 2, unknown);
      } else {
        result = unary(bound, opcode, stack[top], unknown);
      }
      stack[top] = result;
    }
    const Limits limits = limits_of(bound, output.format, at.part ? stack[0].imag : stack[0].real, stack[0].radius, unknown);
    output.limits[position] = limits;
    has_judged |= limits.low == limits.low;
  }
  if (has_judged) *output.judged = output.testbed_number;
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

DEVICE void check_output(const CheckParams &params, u64 word, Slot &found) {
  const Guarded &buffers = params.buffers;
  const u64 width = buffers.output.format.width, per_word = 64 / width;
  u64 &live = live_word(buffers.windows[0], word);
  const OutputWord seen = {word, live, earlier_bits(params.launch, buffers.remembered, word, live)};
  const u64 image = buffers.windows[0].image[word];
  live = image;
  for (u64 i = 0; i < per_word; i++)
    judge(found, buffers.output.format, seen, word * per_word + i, i * width, image, buffers.output.limits[word * per_word + i]);
}

// Judges a launch, and puts back every byte that it changed.
KERNEL(muster_check, CheckParams) {
  const Guarded &buffers = params.buffers;
  begin_check(params.launch, buffers.output);
  Slot found = {};
  FOR_EACH(word, buffers.windows[0].words) check_output(params, word, found);
  for (u64 buffer = 1; buffer < buffers.count; buffer++) {
    const DeviceWindow window = buffers.windows[buffer];
    FOR_EACH(word, window.words) restore(found, buffer, word, live_word(window, word), window.image[word]);
  }
  end_check(params, found);
}
