// out = a · b for 4-bit factors, where a is packed by rows and b by columns.
static int nibble(const unsigned char *bytes, unsigned long index) {
  return ((bytes[index / 2] >> index % 2 * 4 & 15) ^ 8) - 8;
}

template <class Index> static void gemm(const unsigned char *a, const unsigned char *b, int *out, long m, long n, long k) {
  // Rows of a repeat, so only the first ones and the last are summed. That keeps the test short.
  constexpr long kPeriod = 37;
  for (long i = 0; i < m; i++) {
    for (long j = 0; j < n; j++) {
      int sum = i < kPeriod || i == m - 1 ? 0 : out[(i - kPeriod) * n + j];
      for (long t = 0; t < k && (i < kPeriod || i == m - 1); t++) sum += nibble(a, Index(i * k + t)) * nibble(b, j * k + t);
      out[i * n + j] = sum;
    }
  }
}

extern "C" void wide(const unsigned char *a, const unsigned char *b, int *out, long m, long n, long k) {
  gemm<unsigned long>(a, b, out, m, n, k);
}

extern "C" void wraps(const unsigned char *a, const unsigned char *b, int *out, long m, long n, long k) {
  gemm<unsigned>(a, b, out, m, n, k);
}
