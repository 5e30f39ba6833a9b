// Decoded instructions, and the table that gives each opcode its meaning.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "../common.h"

struct Wave;
struct Instruction;

// Where special registers lie among the scalar ones, and accumulation registers among the vector ones.
enum { VCC = 106, TTMP = 108, M0 = 124, EXEC = 126, SCC = 128, SCALAR_REGISTERS };
enum { AGPR = 256, VECTOR_REGISTERS = 512 };

struct Operand {
  enum Kind { Off, Scalar, Vector, Inline, Literal, Real } kind = Off;
  int index = 0, count = 0;
  i64 integer = 0;
  double real = 0;
  bool neg = false, abs = false, sext = false;
  // The high half of a register, as in v1.h.
  bool is_high = false;
};

// Part of a register, as SDWA selects it.
struct Field {
  int shift = 0, bits = 32;
};

// Groups of modifiers. An instruction that carries one which its opcode does not accept is fatal.
enum Modifiers {
  Offsets = 1,
  CachePolicy = 2,
  Sdwa = 4,
  OpSel = 8,
  Packing = 16,
  Clamp = 32,
  IntoLds = 64,
  Dpp = 128,
};

using Meaning = std::function<void(Wave&, const Instruction&)>;

struct Instruction {
  std::string text;
  // Its machine code.
  std::string code;
  const Meaning* meaning = nullptr;
  std::vector<Operand> operands;
  // The other half of a dual-issue instruction.
  std::unique_ptr<Instruction> partner;

  int modifiers = 0;
  i64 offset = 0, offset0 = 0, offset1 = 0;
  // Bit i is for source i. Without op_sel_hi, each opcode has its own default.
  int op_sel = 0, op_sel_hi = -1, neg_lo = 0, neg_hi = 0;
  Field source_fields[3], result_field;
  bool preserve_unused = false, sign_extend_result = false;
  // Under DPP, the lane of each row of 16 from which the whole row reads its first source.
  int broadcast_lane = 0;
};

// Enters opcodes in the table. `names` are separated by spaces, as gfx942 and gfx1201 often spell one
// differently.
void define(const std::string& names, int accepted_modifiers, Meaning);
// The same, for opcodes whose operands are not registers or numbers.
void define_without_operands(const std::string& names, Meaning);

// Enters opcodes that change nothing which the rig models.
inline void ignore(const std::string& names) {
  define_without_operands(names, [](Wave&, const Instruction&) {});
}

void define_scalar_opcodes();
void define_integer_opcodes();
void define_float_opcodes();
void define_lane_opcodes();
void define_packed_opcodes();
void define_memory_opcodes();
void define_buffer_opcodes();
void define_matrix_opcodes();

// Decodes the instruction that starts `code`.
Instruction decode(const u8* code, u64 available);

// Whether the device is gfx1201, and not gfx942.
bool is_rdna();
