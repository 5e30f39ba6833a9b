// The kernels of pack.yaml.
#include <stdint.h>

template <class Term> static int sum_over_k(float *out, long m, long n, long k, Term term) {
  for (long i = 0; i < m * n; i++) {
    out[i] = 0;
    for (long t = 0; t < k; t++) out[i] += term(i / n, i % n, t);
  }
  return 0;
}

extern "C" {

int blockwise(int8_t *a, int8_t *b, float *scale_a, float *scale_b, float *out, long m, long n, long k, long ld) {
  return sum_over_k(out, m, n, k, [=](long i, long j, long t) {
    return a[i * k + t] * b[j * k + t] * scale_a[t / 16 * ld + i] * scale_b[j / 8 * ((k + 15) / 16) + t / 16];
  });
}

int nibbles(float *a, uint8_t *b, float *scale, uint8_t *zero, float *offset, float *out, long m, long n, long k) {
  return sum_over_k(out, m, n, k, [=](long i, long j, long t) {
    return a[i * k + t] * (((b[(j * k + t) / 2] >> t % 2 * 4 & 15) - zero[j]) * scale[j] + offset[j]);
  });
}

// It takes whole groups of four along k, and repeats a's last value beside b's padding.
int shuffled(float *a, float *b, float *out, long m, long n, long k) {
  const long groups = (k + 3) / 4;
  return sum_over_k(out, m, n, 4 * groups, [=](long i, long j, long t) {
    return a[i * k + (t < k ? t : k - 1)] * b[(j / 8 * groups + t / 4) * 32 + j % 8 * 4 + t % 4];
  });
}

int compress(float *b, float *values, uint8_t *places, long groups) {
  for (long g = 0; g < groups; g++) {
    values[2 * g] = values[2 * g + 1] = places[2 * g] = places[2 * g + 1] = 0;
    for (long t = 0, at = 2 * g; t < 4; t++)
      if (b[4 * g + t] != 0) values[at] = b[4 * g + t], places[at++] = t;
  }
  return 0;
}

int compressed(float *a, float *values, uint8_t *places, float *out, long m, long n, long k) {
  return sum_over_k(out, m, n, k / 2, [=](long i, long j, long t) {
    return a[i * k + t / 2 * 4 + places[j * k / 2 + t]] * values[j * k / 2 + t];
  });
}
}
