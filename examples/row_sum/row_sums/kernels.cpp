// out[i] = alpha * (the sum of row i of a)
#include <cstdint>

struct Params {
  const float *a;
  float *out;
  int64_t m, n, ld_a;
  float alpha;
};

static void sum_rows(const Params &p, bool with_tail) {
  for (int64_t i = 0; i < p.m; ++i) {
    const float *row = p.a + i * p.ld_a;
    float sum = 0;
    int64_t j = 0;
    for (; j + 4 <= p.n; j += 4) sum += (row[j] + row[j + 1]) + (row[j + 2] + row[j + 3]);
    for (; with_tail && j < p.n; ++j) sum += row[j];
    p.out[i] = p.alpha * sum;
  }
}

extern "C" void unrolled(const Params *p, const uint32_t *, const uint32_t *) { sum_rows(*p, true); }

// The planted bug. It is right whenever n is a multiple of 4.
extern "C" void drops_tail(const Params *p, const uint32_t *, const uint32_t *) { sum_rows(*p, false); }
