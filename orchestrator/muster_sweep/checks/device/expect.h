// The limits of an output's numbers, from the sums. reference.py defines them.
#pragma once
#include "statistics.h"

// One of an element's sums as the epilogue gets it, with Σ|a||b| as its magnitude.
DEVICE Ball accumulator(const ExpectParams &params, const Sum *sum, bool &unknown) {
  const Bound &bound = params.bound;
  const double total = sum->of_magnitudes;
  if (bound.is_masked && is_infinite(sum->value)) return {sum->value};
  Ball acc = {sum->value, params.placement.parts == 2 ? sum[1].value : 0, bound.relative * total};
  unknown |= !(total + (acc.radius + bound.floor) <= bound.sum_max);
  acc = finished(bound, params.combining, acc, bound.floor, double(i64(params.depth)), bound.has_whole_sums);
  unknown |= !(norm(acc) + acc.radius <= bound.finished_max);
  if (bound.finished_step) acc.radius += bound.finished_step * (norm(acc) + acc.radius);
  return acc;
}

DEVICE Ball epilogue_input(const ExpectParams &params, const Values &input, const Element &at, u64 group) {
  const u64 row = input.rows == 1 ? 0 : at.row, column = input.columns == 1 ? 0 : at.column;
  Ball x = {value_at(input, group, row, column, 0), input.parts == 2 ? value_at(input, group, row, column, 1) : 0};
  x.radius = params.bound.d_relative * norm(x);
  return x;
}

// The epilogue's own value, which may be taken before it is rounded to out's dtype, or after.
DEVICE Ball kept(const ExpectParams &params, const Ball &x, bool &unknown) {
  const DeviceFormat &format = params.result_format;
  if (!format.width) return x;
  if (is_infinite(x.real) && !params.bound.saturates && !format.is_integer && format.specials == kIeee) return x;
  unknown |= is_infinite(x.real);
  const Limits stored = limits_of(params.bound, format, x.real, x.radius, unknown);
  unknown |= !(stored.low >= format.min && stored.high <= format.max);
  return between(least(stored.low, x.real - x.radius), greatest(stored.high, x.real + x.radius));
}

DEVICE Ball evaluate(const ExpectParams &params, const Sum *sums, const Element &at, u64 group, bool &unknown) {
  const Bound &bound = params.bound;
  Ball acc[2], stack[kMaxStack], own = {};
  for (u64 i = 0; i < (params.gate ? 2 : 1); i++) acc[i] = accumulator(params, sums + i * params.gate * params.placement.parts, unknown);
  int top = -1;
  for (u64 i = 0; i < params.program.length; i++) {
    const Instruction &instruction = params.program.instructions[i];
    const Opcode opcode = instruction.opcode;
    Ball result = {instruction.value};
    if (opcode == kKeep) {
      own = kept(params, stack[top--], unknown);
      continue;
    }
    const int height = top;
    const bool was_unknown = unknown;
    if (opcode <= kResult) {
      if (opcode == kAcc) result = acc[instruction.index];
      if (opcode == kInput) result = epilogue_input(params, params.epilogue_inputs[instruction.index], at, group);
      if (opcode == kScalar) result = {params.scalars[instruction.index].real, params.scalars[instruction.index].imag};
      if (opcode == kResult) result = own;
      result.magnitude = norm(result);
      result = rounded(bound, result, 1, true, unknown);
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
    stack[top] = bound.is_masked ? carried(opcode, stack + top, height - top + 1, result, was_unknown, unknown) : result;
  }
  return top < 0 ? Ball{} : stack[0];  // An index has no program.
}

// Writes the limits of every number in an output's window, or else a statistic's values.
KERNEL(muster_expect, ExpectParams) {
  const Output &output = params.output;
  const Geometry &geometry = params.placement.geometry;
  bool has_judged = params.is_judged_anyway;
  FOR_EACH(position, params.numbers) {
    const Element at = element_at(params.placement, position);
    const u64 line = u64(at.plane) * geometry.rows + at.row;
    const i64 group = !at.exists ? -1 : params.group_ids ? i64(params.group_ids[line]) : i64(at.plane);
    if (group < 0) {
      if (params.partials) params.partials[position] = no_values(params.statistic);
      else output.limits[position] = at.exists ? free_element() : no_element();
      continue;
    }
    const Sum *sums = params.sums + (line * params.sum_columns + at.column * params.step) * params.placement.parts;
    bool unknown = false;
    const Ball x = evaluate(params, sums, at, group, unknown);
    if (params.partials) {
      params.partials[position] = one_value(params.statistic, x, unknown);
      continue;
    }
    Limits limits = limits_of(params.bound, output.format, at.part ? x.imag : x.real, x.radius, unknown);
    if (params.bound.is_masked && !unknown && is_infinite(x.real))
      limits = infinite_limits(params.bound, output.format, params.bound.may_give_nan ? not_a_number() : x.real);
    if (output.candidates && !unknown) limits = index_limits(line * geometry.columns + at.column, params.depth);
    if (output.candidates && !params.depth) limits = free_element();
    if (params.keeps_non_finite && !is_finite(sums->of_magnitudes)) limits = {infinity(), not_a_number()};
    output.limits[position] = limits;
    has_judged |= limits.low == limits.low;
  }
  if (has_judged) *output.judged = output.testbed_number;
}
