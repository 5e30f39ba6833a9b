// Runs the instructions in TEXT. Each lane loads v[0:3] from `registers` first, and stores them there last.
// s[8:11] holds `words`, such as a buffer's descriptor, and v4 four times the lane's number.
extern "C" __attribute__((global)) void run(unsigned (*registers)[4], unsigned w0, unsigned w1, unsigned w2,
                                            unsigned w3) {
  using Words = unsigned __attribute__((ext_vector_type(4)));
  __attribute__((shared)) unsigned lds[256];
  unsigned lane = __builtin_amdgcn_workitem_id_x(), offset = 4 * lane;
  Words values = *(Words*)registers[lane], words = {w0, w1, w2, w3};
  asm volatile(TEXT "\ns_waitcnt vmcnt(0) lgkmcnt(0)"
               : "+{v[0:3]}"(values), "+{s[8:11]}"(words), "+{v4}"(offset)
               : "v"((unsigned)(unsigned long)lds)  // Without a use, it would not be allocated.
               : "memory", "s12");
  *(Words*)registers[lane] = values;
}
