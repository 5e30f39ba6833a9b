// A vendor's host code, which launches gemm.hip through the HIP runtime itself.
extern "C" {
int hipModuleLoad(void** module, const char* path);
int hipModuleGetFunction(void** function, void* module, const char* name);
int hipModuleLaunchKernel(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                          unsigned shared, void* stream, void** arguments, void** extra);

int run(void* a, void* b, void* out, int m, int n, int k, int lanes, void* stream) {
  static void *module, *function;
  if (!function && (hipModuleLoad(&module, CODE_OBJECT) || hipModuleGetFunction(&function, module, "gemm")))
    return -1;
  void* arguments[] = {&a, &b, &out, &m, &n, &k};
  return hipModuleLaunchKernel(function, (n + 15) / 16, (m + 15) / 16, 1, lanes, 1, 1, 0,
                               IGNORES_STREAM ? nullptr : stream, arguments, nullptr);
}
}
