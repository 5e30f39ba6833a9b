// Shows each fault of docs/findings.md without Muster. Name one as the argument.
#include <cblas.h>
#include <dnnl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static float a[] = {3, 0, 3, 0}, b[16] = {2, 0, 2, [15] = 2}, out[] = {7, 7, 7, 7};

static void batch(enum CBLAS_ORDER order) {
  cblas_sgemm_batch_strided(order, CblasNoTrans, CblasNoTrans, 1, 1, 1, 1, a, 1, 1, b, 1, 1, 0, out, 1, 1, 1);
  printf("got %g, expected 6\n", out[0]);
}

// Two complex 1 x 1 products, whose matrices are one element apart.
static void complex_stride(void) {
  float one[] = {1, 0}, zero[] = {0, 0};
  cblas_cgemm_batch_strided(CblasRowMajor, CblasNoTrans, CblasNoTrans, 1, 1, 1, one, a, 1, 1, b, 1, 1, zero,
                            out, 1, 1, 2);
  printf("the second is %g%+gi, expected 6+0i\n", out[2], out[3]);
}

// One complex product, which is too large for the kernels for small matrices.
static void complex_large(void) {
  enum { N = 128 };
  static float x[2 * N * N] = {3}, y[2 * N * N] = {2}, z[2 * N * N];
  float one[] = {1, 0}, zero[] = {0, 0};
  cblas_cgemm_batch_strided(CblasRowMajor, CblasNoTrans, CblasNoTrans, N, N, N, one, x, N, N * N, y, N, N * N,
                            zero, z, N, N * N, 1);
  printf("got %g%+gi, expected 6+0i\n", z[0], z[1]);
}

// C is 1 x 16, in the middle of a mapping of which few pages are touched.
static void large_ldc(void) {
  const long ldc = 150000000, half = 1L << 32;
  float *memory = mmap(0, 8 * half, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return perror("mmap");
  float *c = memory + half;
  cblas_sgemm(CblasColMajor, CblasNoTrans, CblasTrans, 1, 16, 1, 1, a, 1, b, 16, 0, c, ldc);
  printf("got %g, expected 6; 2^32 elements before it lies %g\n", c[15 * ldc], c[15 * ldc - half]);
}

static void empty_k(void) {
  int status = dnnl_sgemm('N', 'N', 1, 1, 0, 1, a, 1, b, 1, 0, out, 1);
  printf("status %d, got %g, expected 0\n", status, out[0]);
}

int main(int count, char **words) {
  const char *fault = count > 1 ? words[1] : "";
  if (!strcmp(fault, "large-ldc")) large_ldc();
  else if (!strcmp(fault, "complex-stride")) complex_stride();
  else if (!strcmp(fault, "complex-large")) complex_large();
  else if (!strcmp(fault, "batch-row-major")) batch(CblasRowMajor);
  else if (!strcmp(fault, "batch-column-major")) batch(CblasColMajor);
  else if (!strcmp(fault, "empty-k")) empty_k();
  else return puts("name one of the faults in docs/findings.md"), 2;
}
