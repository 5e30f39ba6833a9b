// Comparing what a launch left with what it should have, and adding the differences to its slot.
#pragma once
#include "ball.h"

constexpr u64 kEveryByte = 0x0101010101010101, kCanary = kWorkspaceCanary * kEveryByte;

// The bits of a word of the window that belong to the workspace itself, and not to the canary around it.
DEVICE u64 own_bits(const DeviceWorkspace &workspace, u64 word) {
  const u64 first = word * 8;
  const u64 before_end = workspace.end <= first ? 0 : low_bits((workspace.end - first) * 8);
  return workspace.start <= first ? before_end : before_end & ~low_bits((workspace.start - first) * 8);
}

// An entry holds its key inverted, so that zero stands for none and the greatest entry for the least key.
DEVICE void note_first(u64 &entry, u64 key) { entry = ~key > entry ? ~key : entry; }

DEVICE void note_change(Slot &found, u64 buffer, u64 word, u64 difference) {
  u64 half_byte = word * 16;
  for (; !(difference & 0xF); difference >>= 4) half_byte++;
  note_first(found.changed, buffer << kHalfByteBits | half_byte);
}

// For a word that no launch may change.
DEVICE void restore(Slot &found, u64 buffer, u64 word, u64 &live, u64 image) {
  if (const u64 difference = live ^ image) {
    note_change(found, buffer, word, difference);
    live = image;
  }
}

// A word of an output's window, as this launch left it and as the first one did.
struct OutputWord {
  u64 output, index, bits, earlier;
};

DEVICE u64 earlier_bits(const CheckedLaunch &launch, u64 *remembered, u64 word, u64 bits) {
  if (launch.repeat == kRemember) remembered[word] = bits;
  return launch.repeat == kCompare ? remembered[word] : bits;
}

DEVICE bool is_candidate(const Output &output, const Limits &limits, double index) {
  if (limits.low != limits.low) return true;
  return index >= 0 && limits.low + index <= limits.high && output.candidates[u32(limits.low + index)];
}

// Judges the number that starts `shift` bits into a word. `image` is the word before the launch.
DEVICE void judge(Slot &found, const Output &output, const OutputWord &word, u64 position, u64 shift, u64 image,
                  const Limits limits) {
  const DeviceFormat &format = output.format;
  const u64 mask = low_bits(format.width), number = word.bits >> shift & mask;
  if (limits.low > limits.high) {
    if (const u64 difference = (word.bits ^ image) & mask << shift) note_change(found, word.output, word.index, difference);
    return;
  }
  if (limits.low != limits.low && limits.high < 0) return;
  position |= word.output << kOutputBits;
  if (number != (word.earlier >> shift & mask)) note_first(found.differs, position);
  const double actual = decode(format, number);
  if (output.candidates ? is_candidate(output, limits, actual) : accepts(limits, format, actual)) return;
  found.count++;
  const u64 key = position << kPieceBits, piece = low_bits(kPieceBits);
  note_first(found.wrong_high, key | number >> 2 * kPieceBits);
  note_first(found.wrong_middle, key | (number >> kPieceBits & piece));
  note_first(found.wrong_low, key | (number & piece));
  if (number == (image >> shift & mask)) note_first(found.unwritten, position);
}

DEVICE void begin_check(const CheckedLaunch &launch, const Output &output) {
  if (first_item() != 0) return;
  publish(launch.progress, launch.serial);
  if (*output.judged != output.testbed_number) launch.slot->unjudged = 1;
}

// Looks at the canary around the workspace, and then adds all that this thread has found to the slot.
template <class Params> DEVICE void end_check(const Params &params, Slot &found) {
  const DeviceWorkspace &workspace = params.launch.workspace;
  const u64 before = (workspace.start + 7) / 8, after = workspace.end / 8;
  FOR_EACH(item, before + workspace.words - after) {
    const u64 word = item < before ? item : item - before + after;
    if (const u64 difference = (workspace.live[word] ^ kCanary) & ~own_bits(workspace, word))
      note_change(found, params.buffers.count, word, difference);
  }
  Slot *slot = params.launch.slot;
  if (found.count) {
    atomic_add(&slot->count, found.count);
    atomic_max(&slot->wrong_serial, ~params.launch.serial);
  }
  // Pieces of different launches' numbers must not mix.
  if (found.count && ~params.launch.serial >= slot->wrong_serial) {
    atomic_max(&slot->wrong_high, found.wrong_high);
    atomic_max(&slot->wrong_middle, found.wrong_middle);
    atomic_max(&slot->wrong_low, found.wrong_low);
  }
  if (found.unwritten) atomic_max(&slot->unwritten, found.unwritten);
  if (found.changed) atomic_max(&slot->changed, found.changed);
  if (found.differs) atomic_max(&slot->differs, found.differs);
}
