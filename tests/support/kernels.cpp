// Small host kernels for the tests: f32, a row-major, b column-major, all packed.
#include <cfenv>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <unistd.h>

struct Params {
  float *a, *b, *out;
  int32_t m, n, k;
};

static void multiply(const float *a, const float *b, float *out, int64_t m, int64_t n, int64_t k, int64_t first, int64_t last) {
  for (int64_t row = 0; row < m; row++)
    for (int64_t column = 0; column < n; column++) {
      float sum = 0;
      for (int64_t t = first; t < last; t++) sum += a[row * k + t] * b[column * k + t];
      out[row * n + column] = sum;
    }
}

struct NumberedParams {
  float *a, *b, *out;
  int32_t m, n, k, number;
};

extern "C" {

// Takes a few milliseconds, and adds its number, m and $HOST_TAG to the file $LAUNCH_LOG.
// Those whose numbers end in 7 are wrong at m = 5, and those that end in 9 crash at m = 7.
void logs(const NumberedParams *p) {
  if (FILE *log = getenv("LAUNCH_LOG") ? fopen(getenv("LAUNCH_LOG"), "a") : nullptr) {
    fprintf(log, "%d %d %s\n", p->number, p->m, getenv("HOST_TAG") ? getenv("HOST_TAG") : "-");
    fclose(log);
    usleep(3000);
  }
  if (p->number % 10 == 9 && p->m == 7) abort();
  multiply(p->a, p->b, p->out, p->m, p->n, p->k, 0, p->k - (p->number % 10 == 7 && p->m == 5));
}

void gemm(const Params *p) { multiply(p->a, p->b, p->out, p->m, p->n, p->k, 0, p->k); }
void drops_last_product(const Params *p) { multiply(p->a, p->b, p->out, p->m, p->n, p->k, 0, p->k - (p->k > 8)); }
void does_nothing(const Params *) {}

void crashes_at_72(const Params *p) {
  if (p->m == 72) *static_cast<volatile int *>(nullptr) = 1;
  gemm(p);
}

void crashes_on_third_launch(const Params *p) {
  static int launches;
  if (++launches == 3) abort();
  gemm(p);
}

void asserts(const Params *) {
  fputs("tile \x1b[31mindex out of range\n", stderr);
  abort();
}

void exits(const Params *) { exit(0); }

void spins_at_72(const Params *p) {
  for (const time_t start = time(nullptr); p->m == 72 && time(nullptr) - start < 15;) {}
  gemm(p);
}

void ruins_inputs(const Params *p) {
  gemm(p);
  for (int i = 0; i < p->m * p->k; i++) p->a[i] = 0;
}

void leaves_rounding_mode(const Params *p) {
  gemm(p);
  fesetround(FE_UPWARD);
}

// Stands for an outside kill: the first process to find the file that KILL_ONCE names dies, or its ancestor does.
void killed_once(const Params *p) {
  if (p->m == 72 && unlink(getenv("KILL_ONCE")) == 0) {
    pid_t victim = getpid();
    for (int up = atoi(getenv("KILL_GENERATION")); up > 0; up--) {
      char path[64];
      snprintf(path, sizeof path, "/proc/%d/stat", victim);
      FILE *stat = fopen(path, "r");
      if (fscanf(stat, "%*d %*s %*c %d", &victim) != 1) abort();
      fclose(stat);
    }
    kill(victim, SIGKILL);
    sleep(15);
  }
  gemm(p);
}

// Writes its process id, so that a test can see it end.
void tells_pid_and_spins(const Params *p) {
  FILE *file = fopen(getenv("PID_FILE"), "w");
  fprintf(file, "%d\n", getpid());
  fclose(file);
  sleep(15);
}

struct SplitParams {
  float *a, *b, *partials;
  int32_t m, n, k, split_k;
};

void partial_sums(const SplitParams *p) {
  for (int64_t s = 0; s < p->split_k; s++)
    multiply(p->a, p->b, p->partials + s * p->m * p->n, p->m, p->n, p->k, s * p->k / p->split_k, (s + 1) * p->k / p->split_k);
}

struct ReduceParams {
  float *a, *out;
  const float *alpha;
  int64_t ld_a, stride_a, ld_out;
  int32_t m, n, k;
};

void reduce(const ReduceParams *p) {
  for (int64_t row = 0; row < p->m; row++)
    for (int64_t column = 0; column < p->n; column++) {
      float sum = 0;
      for (int64_t s = 0; s < p->k; s++) sum += p->a[s * p->stride_a + row * p->ld_a + column];
      p->out[row * p->ld_out + column] = *p->alpha * sum;
    }
}

void row_sum(const Params *p) {
  for (int64_t row = 0; row < p->m; row++) {
    p->out[row] = 0;
    for (int64_t column = 0; column < p->n - p->k; column++) p->out[row] += p->a[row * p->n + column];
  }
}

// A library that wants k in multiples of 12, and copies a through its workspace.
const char *library_supports(float *, float *, float *, float *, int, int, int k) {
  return k % 12 ? "k must be a multiple of 12" : nullptr;
}
size_t library_workspace(float *, float *, float *, float *, int m, int, int k) { return sizeof(float) * m * k; }
// Its last call leaves 7 where a status would be returned.
__attribute__((noinline)) int seven() { volatile int value = 7; return value; }
void returns_nothing(float *a, float *b, float *out, int m, int n, int k) {
  multiply(a, b, out, m, n, k, 0, k);
  seven();
}
int library_gemm(float *a, float *b, float *out, float *workspace, int m, int n, int k) {
  for (int i = 0; i < m * k; i++) workspace[i] = a[i];
  multiply(workspace, b, out, m, n, k, 0, k);
  return 0;
}
int library_fails(float *, float *, float *, float *, int, int, int) { return 7; }
const char *library_refuses(float *, float *, float *, float *, int, int, int) { return "never"; }
}
