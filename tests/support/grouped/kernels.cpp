// The kernels of pack.yaml.
static float dot(const float *a, long row, const float *b, long column, long k) {
  float sum = 0;
  for (long t = 0; t < k; t++) sum += a[row * k + t] * b[column * k + t];
  return sum;
}

extern "C" {

int contiguous(float *a, float *b, float *bias, int *ends, float *out, long n, long k, long groups) {
  for (long g = 0, i = 0; g < groups; g++)
    for (; i < ends[g]; i++)
      for (long j = 0; j < n; j++) out[i * n + j] = dot(a, i, b, g * n + j, k) + bias[g * n + j];
  return 0;
}

int masked(float *a, float *b, int *sizes, float *out, long m, long n, long k, long groups, long most) {
  for (long i = 0; i < most; i++)
    for (long g = 0; g < groups; g++)
      for (long j = 0; j < n && i < sizes[g]; j++) out[(g * m + i) * n + j] = dot(a, g * m + i, b, g * n + j, k);
  return 0;
}

int routed(float *a, float *b, int *ids, float *out, long m, long n, long k) {
  for (long i = 0; i < 2 * m; i++)
    for (long j = 0; j < n; j++) {
      const long column = 2 * (ids[i] * n + j);
      const float gate = dot(a, i / 2, b, column, k);
      out[i * n + j] = (gate > 0 ? gate : 0) * dot(a, i / 2, b, column + 1, k);
    }
  return 0;
}

int statistics(float *a, float *b, float *total, int *best, long m, long n, long k) {
  for (long i = 0; i < m; i++) {
    float greatest = 0;
    for (long j = 0; j < n; j++) {
      const float sum = dot(a, i, b, j, k);
      total[j] += sum;
      if (!j || sum > greatest) greatest = sum, best[i] = j;
    }
  }
  return 0;
}

int least(float *a, float *out, long count, long k) {
  for (long i = 0; i < count * k; i++)
    if (i < count || a[i] < out[i % count]) out[i % count] = a[i];
  return 0;
}
}
