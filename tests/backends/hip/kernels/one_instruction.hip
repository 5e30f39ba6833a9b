// Runs one matrix instruction on registers that the caller has laid out. It knows no layout itself.
template <int COUNT> struct Words {
  using Type = int __attribute__((ext_vector_type(COUNT)));
};
template <> struct Words<1> {
  using Type = int;
};
using Input = Words<INPUT_WORDS>::Type;
using Output = Words<OUTPUT_WORDS>::Type;

extern "C" __attribute__((global)) void multiply(Input* a, Input* b, Output* c) {
  int lane = __builtin_amdgcn_workitem_id_x();
  asm(OPCODE " %0, %1, %2, %0 " MODIFIERS : "+v"(c[lane]) : "v"(a[lane]), "v"(b[lane]));
}
