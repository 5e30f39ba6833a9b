// f32 kernels for the host, CUDA and HIP alike. Each runs in one thread.
struct Params {
  const float *a, *b;
  float *out;
  const float *alpha;
  long long m, n, k, batch, ld_a, ld_b, ld_out, stride_a, stride_b, stride_out, adds;
};

#if defined(__CUDACC__) || defined(__HIP__)
#define KERNEL(name) extern "C" __attribute__((global)) void name(const Params p)
#else
#define KERNEL(name) extern "C" void name(const Params &p)
#endif

// out = alpha * a * b, or just alpha * a without b. With `adds` it adds to out.
KERNEL(multiply) {
  for (int plane = 0; plane < int(p.batch); plane++)
    for (int row = 0; row < int(p.m); row++)
      for (int column = 0; column < int(p.n); column++) {
        const float *a = p.a + plane * p.stride_a + row * p.ld_a;
        float sum = p.b ? 0 : a[column];
        for (int t = 0; p.b && t < int(p.k); t++) sum += a[t] * p.b[plane * p.stride_b + column * p.ld_b + t];
        float &out = p.out[plane * p.stride_out + row * p.ld_out + column];
        out = *p.alpha * sum + (p.adds ? out : 0);
      }
}
