// Filling and checking tensors that repeat a small core. Nothing of their size is kept, and positions have 64 bits.
#pragma once
#include "findings.h"

// A number in a window. `along` counts from its line's first element, and is negative before the first line.
struct Cursor {
  u64 plane, line, core_plane, core_line, core_along;
  i64 along, next_line;
};

DEVICE u64 lesser(u64 x, u64 y) { return x < y ? x : y; }

// How far from the start of the cursor's line the next one starts.
DEVICE i64 next_line(const Repetition &r, const Cursor &at) {
  if (at.line + 1 < r.lines) return r.ld;
  return at.plane + 1 < r.planes ? r.stride - at.line * r.ld : ~0ull >> 1;
}

DEVICE Cursor cursor_at(const Repetition &r, u64 position) {
  Cursor at = {};
  at.along = position - r.lead;
  if (at.along > 0) {
    at.plane = r.planes == 1 ? 0 : lesser(at.along / r.stride, r.planes - 1);
    at.along -= at.plane * r.stride;
    at.line = r.lines == 1 ? 0 : lesser(at.along / r.ld, r.lines - 1);
    at.along -= at.line * r.ld;
    at.core_plane = at.plane % r.core_planes;
    at.core_line = at.line % r.core_lines;
    at.core_along = at.along % r.core_length;
  }
  at.next_line = next_line(r, at);
  return at;
}

DEVICE bool is_element(const Repetition &r, const Cursor &at) { return u64(at.along) < r.length; }

DEVICE u64 core_position(const Repetition &r, const Cursor &at) {
  return (at.core_plane * r.core_lines + at.core_line) * r.core_length + at.core_along;
}

// Moves on by numbers that all lie in one line, both of the window and of the core.
DEVICE void advance(const Repetition &r, Cursor &at, u64 count) {
  if (at.along >= 0 && (at.core_along += count) == r.core_length) at.core_along = 0;
  if ((at.along += count) < at.next_line) return;
  at.along = at.core_along = 0;
  if (++at.core_line == r.core_lines) at.core_line = 0;
  if (++at.line == r.lines) {
    at.line = at.core_line = 0;
    at.plane++;
    if (++at.core_plane == r.core_planes) at.core_plane = 0;
  }
  at.next_line = next_line(r, at);
}

// The 64 bits of a core from `bit` on. A spare word follows each core.
DEVICE u64 bits_from(const u64 *core, u64 bit) { return core[bit / 64] >> bit % 64 | core[bit / 64 + 1] << 1 << (63 - bit % 64); }

// What the number at the cursor holds before a launch.
DEVICE u64 image_number(const Repetition &r, const Cursor &at) {
  return is_element(r, at) ? bits_from(r.core, core_position(r, at) * r.width) & low_bits(r.width) : r.padding;
}

// The words that a thread takes in one go, with a cursor at the first that is left.
struct Run {
  u64 word, end;
  Cursor at;
};

DEVICE u64 run_count(const Repetition &r) { return (r.words + r.run - 1) / r.run; }

DEVICE Run run_of(const Repetition &r, u64 item) {
  const u64 first = item * r.run;
  return {first, lesser(first + r.run, r.words), cursor_at(r, first * r.per_word)};
}

// The runs of all the windows make one loop, so that no thread has to take one of each in turn.
template <class Body> DEVICE void for_each_run(const PeriodicGuarded &buffers, u64 threads, Body body) {
  u64 item = first_item();
  for (u64 buffer = 0; buffer < buffers.count; buffer++) {
    const Repetition r = buffers.windows[buffer];
    const u64 count = run_count(r);
    for (; item < count; item += threads) body(buffer, r, run_of(r, item));
    item -= count;
  }
}

// How many of the next words are plain copies of one stretch of the core.
DEVICE u64 whole_words(const Repetition &r, const Run &run) {
  if (!is_element(r, run.at)) return 0;
  const u64 numbers = lesser(r.length - run.at.along, r.core_length - run.at.core_along);
  return lesser(numbers * r.width / 64, run.end - run.word);
}

DEVICE void skip_whole_words(const Repetition &r, Run &run, u64 count) {
  run.word += count;
  advance(r, run.at, count * r.per_word);
}

// Gives a run's words what they hold before a launch, and notes those that differed if there is a slot for that.
DEVICE void restore_run(const Repetition &r, Run run, Slot *found, u64 buffer) {
  const auto put = [&](u64 word, u64 image) {
    if (found) restore(*found, buffer, word, r.live[word], image);
    else r.live[word] = image;
  };
  while (run.word < run.end) {
    if (const u64 count = whole_words(r, run)) {
      const u64 bit = core_position(r, run.at) * r.width;
      for (u64 i = 0; i < count; i++) put(run.word + i, bits_from(r.core + bit / 64 + i, bit % 64));
      skip_whole_words(r, run, count);
      continue;
    }
    u64 image = 0;
    for (u64 shift = 0; shift < 64; shift += r.width, advance(r, run.at, 1)) image |= image_number(r, run.at) << shift;
    put(run.word++, image);
  }
}

// The low limit of each number in a word of the core. Most words of a right output equal those, and need no decoding.
DEVICE u64 accepted_word(const Output &output, u64 word) {
  const DeviceFormat &format = output.format;
  const u64 per_word = 64 / u32(format.width);
  u64 bits = 0;
  for (u64 i = 0; i < per_word; i++) {
    const double low = output.limits[word * per_word + i].low;
    bits |= (low == low && (is_finite(low) || !format.is_integer) ? encode(format, low + 0.0) : 0) << i * format.width;
  }
  return bits;
}

KERNEL(muster_repeat, RepeatParams) {
  const PeriodicGuarded &buffers = params.buffers;
  for_each_run(buffers, params.threads, [](u64 buffer, const Repetition &r, Run run) { restore_run(r, run, nullptr, buffer); });
  FOR_EACH(word, buffers.accepted_words) buffers.accepted[word] = accepted_word(buffers.output, word);
}

// Passes over the next words for as long as they are whole and hold the accepted bits.
DEVICE void skip_accepted_words(const PeriodicGuarded &buffers, const Repetition &r, Run &run) {
  const u64 count = whole_words(r, run), bit = core_position(r, run.at) * r.width;
  u64 i = 0;
  for (; i < count && r.live[run.word + i] == bits_from(buffers.accepted + bit / 64 + i, bit % 64); i++)
    r.live[run.word + i] = bits_from(r.core + bit / 64 + i, bit % 64);
  if (i) skip_whole_words(r, run, i);
}

DEVICE void check_output_run(const PeriodicCheckParams &params, const Repetition &r, Run run, Slot &found) {
  const PeriodicGuarded &buffers = params.buffers;
  while (run.word < run.end) {
    const u64 word = run.word;
    if (params.launch.repeat == kIgnore) skip_accepted_words(buffers, r, run);
    if (run.word != word) continue;
    const OutputWord seen = {0, word, r.live[word], earlier_bits(params.launch, buffers.output.remembered, word, r.live[word])};
    u64 image = 0;
    for (u64 i = 0; i < r.per_word; i++, advance(r, run.at, 1)) {
      image |= image_number(r, run.at) << i * r.width;
      Limits limits = no_element();
      if (is_element(r, run.at)) limits = buffers.output.limits[core_position(r, run.at)];
      judge(found, buffers.output, seen, word * r.per_word + i, i * r.width, image, limits);
    }
    r.live[run.word++] = image;
  }
}

// As muster_check.
KERNEL(muster_check_periodic, PeriodicCheckParams) {
  begin_check(params.launch, params.buffers.output);
  Slot found = {};
  for_each_run(params.buffers, params.threads, [&](u64 buffer, const Repetition &r, Run run) {
    if (buffer == 0) check_output_run(params, r, run, found);
    else restore_run(r, run, &found, buffer);
  });
  end_check(params, found);
}
