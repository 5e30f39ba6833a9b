// The step of a catalogue entry that Muster lists but cannot describe. Its `requires` never holds.
extern "C" int cutlass_run() { return 1; }
