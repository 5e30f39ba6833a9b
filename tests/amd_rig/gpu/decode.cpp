// From machine code to an Instruction, by way of the text that LLVM's disassembler prints.
#include <dlfcn.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "instruction.h"

using std::string;

namespace {

struct Opcode {
  int accepted_modifiers;
  Meaning meaning;
  bool reads_operands = true;
};

// The first six bits of that encoding, on RDNA.
constexpr u32 VOP3 = 0x35;

std::map<string, Opcode>& table = *new std::map<string, Opcode>;

// Splits at spaces and commas, but not inside brackets.
std::vector<string> words_of(const string& text) {
  std::vector<string> words(1);
  int depth = 0;
  for (char c : text) {
    depth += (c == '[' || c == '(') - (c == ']' || c == ')');
    if (depth || !(isspace(c) || c == ','))
      words.back() += c;
    else if (!words.back().empty())
      words.emplace_back();
  }
  if (words.back().empty()) words.pop_back();
  return words;
}

// Removes a prefix and a suffix, if the word has both.
bool strip(string& word, const string& prefix, const string& suffix = "") {
  if (!word.starts_with(prefix) || !word.ends_with(suffix)) return false;
  word = word.substr(prefix.size(), word.size() - prefix.size() - suffix.size());
  return true;
}

class Disassembler {
 public:
  Disassembler() {
    void* llvm = dlopen((setting("ROCM_PATH") + "/lib/libLLVM.so.19.1").c_str(), RTLD_LAZY);
    if (!llvm) fatal(dlerror());
    for (string part : {"TargetInfo", "TargetMC", "Disassembler"})
      ((void (*)())dlsym(llvm, ("LLVMInitializeAMDGPU" + part).c_str()))();
    auto create =
        (void* (*)(const char*, const char*, void*, int, void*, void*))dlsym(llvm, "LLVMCreateDisasmCPU");
    context = create("amdgcn-amd-amdhsa", setting("AMD_RIG_TARGET").c_str(), nullptr, 0, nullptr, nullptr);
    next = (decltype(next))dlsym(llvm, "LLVMDisasmInstruction");
  }

  // The first instruction's text and size.
  std::pair<string, size_t> read(const u8* code, u64 available) {
    char text[256];
    size_t size = next(context, code, available, 0, text, sizeof text);
    // Later LLVMs fill the sources that a VOP3 opcode lacks with the constant 0, where this one wants 0 bits.
    u32 words[4] = {};
    memcpy(words, code, available);
    for (int shift : {18, 9})
      if (!size && is_rdna() && words[0] >> 26 == VOP3 && (words[1] >> shift & 0x1ff) == 0x80) {
        words[1] &= ~(0x80 << shift);
        size = next(context, (const u8*)words, available, 0, text, sizeof text);
      }
    if (!size) fatal("the machine code " + std::to_string(*(const u32*)code) + " is no instruction");
    return {text + strspn(text, " \t"), size};
  }

 private:
  void* context;
  size_t (*next)(void*, const u8*, u64, u64, char*, size_t);
};

bool parse_register(string word, Operand& operand) {
  static const std::tuple<string, Operand::Kind, int> files[] = {{"s", Operand::Scalar, 0},
                                                                 {"ttmp", Operand::Scalar, TTMP},
                                                                 {"v", Operand::Vector, 0},
                                                                 {"a", Operand::Vector, AGPR}};
  for (auto& [prefix, kind, base] : files) {
    int first, last;
    if (sscanf(word.c_str(), (prefix + "%d").c_str(), &first) == 1)
      last = first;
    else if (sscanf(word.c_str(), (prefix + "[%d:%d]").c_str(), &first, &last) != 2)
      continue;
    operand.kind = kind;
    operand.index = base + first;
    operand.count = last - first + 1;
    return true;
  }
  return false;
}

bool parse_operand(string word, Operand& operand) {
  static const std::map<string, Operand> named = {
      {"off", {}},
      {"null", {}},
      {"vcc", {Operand::Scalar, VCC, 2}},
      {"vcc_lo", {Operand::Scalar, VCC, 1}},
      {"vcc_hi", {Operand::Scalar, VCC + 1, 1}},
      {"exec", {Operand::Scalar, EXEC, 2}},
      {"exec_lo", {Operand::Scalar, EXEC, 1}},
      {"exec_hi", {Operand::Scalar, EXEC + 1, 1}},
      {"m0", {Operand::Scalar, M0, 1}},
      {"gpr_idx(SRC0)", {.kind = Operand::Inline, .integer = 1}},  // No other operand's indexing is modelled.
      {"src_scc", {Operand::Scalar, SCC, 1}},
      {"src_shared_base", {.kind = Operand::Inline, .integer = LDS_APERTURE}},
      {"src_private_base", {.kind = Operand::Inline, .integer = SCRATCH_APERTURE}},
  };
  bool sext = strip(word, "sext(", ")");
  bool neg = strip(word, "neg(", ")") || (!isdigit(word[1]) && strip(word, "-"));
  bool abs = strip(word, "|", "|");
  bool is_high = strip(word, "", ".h");
  strip(word, "", ".l");
  char* end = nullptr;
  if (named.contains(word)) {
    operand = named.at(word);
  } else if (word.find('.') != string::npos) {
    operand = {.kind = Operand::Real, .real = strtod(word.c_str(), &end)};
  } else if (!parse_register(word, operand)) {
    bool is_hex = word.find('x') != string::npos;
    operand = {.kind = is_hex ? Operand::Literal : Operand::Inline,
               .integer = (i64)strtoull(word.c_str(), &end, 0)};
  }
  operand.is_high = is_high;
  operand.sext = sext;
  operand.neg = neg;
  operand.abs = abs;
  return !end || !*end;
}

// "[1,0,1]" is 0b101.
int parse_flags(const string& list) {
  int flags = 0;
  for (size_t i = 0; 2 * i + 2 < list.size(); i++) flags |= (list[2 * i + 1] == '1') << i;
  return flags;
}

Field parse_field(const string& name) {
  int bits = name == "DWORD" ? 32 : name.starts_with("WORD") ? 16 : 8;
  return {bits == 32 ? 0 : bits * (name.back() - '0'), bits};
}

// Returns the modifier's group, or 0 if the word is not one.
int parse_modifier(const string& word, Instruction& i) {
  static const std::set<string> cache_policies = {"sc0", "sc1", "nt", "glc", "th", "scope"};
  string name = word.substr(0, word.find(':')), value = word.substr(std::min(name.size() + 1, word.size()));
  i64 number = strtoll(value.c_str(), nullptr, 0);
  if (cache_policies.contains(name)) return CachePolicy;
  if (name == "offset") return i.offset = number, Offsets;
  if (name == "offset0") return i.offset0 = number, Offsets;
  if (name == "offset1") return i.offset1 = number, Offsets;
  if (name == "offen") return Offsets;  // Without it, the operand for each lane's offset is `off`.
  if (name == "lds") return IntoLds;
  if (name == "row_newbcast") return i.broadcast_lane = number, Dpp;
  if (word == "row_mask:0xf" || word == "bank_mask:0xf") return Dpp;
  if (name == "op_sel") return i.op_sel = parse_flags(value), OpSel;
  if (name == "op_sel_hi") return i.op_sel_hi = parse_flags(value), Packing;
  if (name == "neg_lo") return i.neg_lo = parse_flags(value), Packing;
  if (name == "neg_hi") return i.neg_hi = parse_flags(value), Packing;
  if (name == "clamp") return Clamp;
  if (name == "src0_sel") return i.source_fields[0] = parse_field(value), Sdwa;
  if (name == "src1_sel") return i.source_fields[1] = parse_field(value), Sdwa;
  if (name == "dst_sel") return i.result_field = parse_field(value), Sdwa;
  if (name != "dst_unused") return 0;
  i.preserve_unused = value == "UNUSED_PRESERVE";
  i.sign_extend_result = value == "UNUSED_SEXT";
  return Sdwa;
}

// Tests read this log to learn which opcodes really ran.
void log_opcode(const string& name) {
  static std::set<string>& logged = *new std::set<string>;
  const char* path = getenv("AMD_RIG_OPCODE_LOG");
  if (path && logged.insert(name).second) std::ofstream(path, std::ios::app) << name + "\n";
}

Instruction parse(const string& text) {
  std::vector<string> words = words_of(text);
  string name = words[0];
  for (string encoding : {"_e32", "_e64", "_sdwa", "_dpp"}) strip(name, "", encoding);
  if (strip(name, "v_dual_")) {
    name = "v_" + name;
    if (name == "v_cndmask_b32") words.push_back("vcc_lo");
  }
  if (!table.contains(name)) fatal("unknown opcode in `" + text + "`");
  log_opcode(name);
  const Opcode& opcode = table.at(name);
  Instruction instruction{.text = text, .meaning = &opcode.meaning};
  for (size_t i = 1; opcode.reads_operands && i < words.size(); i++) {
    if (words[i] == "sendmsg(MSG_RTN_GET_REALTIME)") continue;
    if (int group = parse_modifier(words[i], instruction))
      instruction.modifiers |= group;
    else if (!parse_operand(words[i], instruction.operands.emplace_back()))
      fatal("unknown operand or modifier `" + words[i] + "` in `" + text + "`");
  }
  if (instruction.modifiers & ~opcode.accepted_modifiers)
    fatal("a modifier is not modelled in `" + text + "`");
  return instruction;
}

// This LLVM leaves out the op_sel of many 16-bit VOP3 opcodes: bits 11 to 13 for the sources, 14 for the result.
void mark_high_halves(Instruction& instruction, u32 word) {
  string name = words_of(instruction.text)[0];
  if (word >> 26 != VOP3 || name.find("16") == string::npos || instruction.modifiers & OpSel) return;
  int source = name.starts_with("v_cmpx") ? 0 : -1;
  for (Operand& operand : instruction.operands) {
    operand.is_high |= word >> (source < 0 ? 14 : 11 + source) & 1;
    source++;
  }
}

}  // namespace

void define(const string& names, int accepted_modifiers, Meaning meaning) {
  for (const string& name : words_of(names))
    if (!table.insert({name, {accepted_modifiers, meaning}}).second) fatal(name + " is defined twice");
}

void define_without_operands(const string& names, Meaning meaning) {
  for (const string& name : words_of(names)) table[name] = {0, meaning, false};
}

bool is_rdna() {
  static bool answer = setting("AMD_RIG_TARGET") == "gfx1201";
  return answer;
}

Instruction decode(const u8* code, u64 available) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  static Disassembler disassembler;
  if (table.empty()) {
    define_scalar_opcodes();
    define_integer_opcodes();
    define_float_opcodes();
    define_lane_opcodes();
    define_packed_opcodes();
    define_memory_opcodes();
    define_buffer_opcodes();
    define_matrix_opcodes();
  }
  auto [text, size] = disassembler.read(code, std::min<u64>(available, 16));
  size_t middle = text.find(" :: ");
  Instruction instruction = parse(text.substr(0, middle));
  if (middle != string::npos)
    instruction.partner = std::make_unique<Instruction>(parse(text.substr(middle + 4)));
  if (is_rdna()) mark_high_halves(instruction, *(const u32*)code);
  instruction.code.assign((const char*)code, size);
  return instruction;
}
