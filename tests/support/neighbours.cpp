// Host kernels that are right themselves, and leave something behind in their process. They have no variables.
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <unistd.h>
#include <vector>

struct Params {
  float *a, *b, *out;
  int32_t m, n, k;
};

static void multiply(const Params &p) {
  for (int64_t row = 0; row < p.m; row++)
    for (int64_t column = 0; column < p.n; column++) {
      float sum = 0;
      for (int64_t t = 0; t < p.k; t++) sum += p.a[row * p.k + t] * p.b[column * p.k + t];
      p.out[row * p.n + column] = sum;
    }
}

extern "C" {

// Adds its process's id to the file $PID_LOG.
void good(const Params *p) {
  if (FILE *log = getenv("PID_LOG") ? fopen(getenv("PID_LOG"), "a") : nullptr) {
    fprintf(log, "%d\n", getpid());
    fclose(log);
  }
  std::vector<float> a(p->a, p->a + p->m * p->k);
  multiply({a.data(), p->b, p->out, p->m, p->n, p->k});
}

void writes_late(const Params *p) {
  multiply(*p);
  std::thread([out = p->out] {
    usleep(20000);
    *static_cast<volatile float *>(out) = 12345;
  }).detach();
}

// As a pool's worker does.
void leaves_idle_thread(const Params *p) {
  multiply(*p);
  std::thread([] { pause(); }).detach();
}

void overruns_allocation(const Params *p) {
  multiply(*p);
  volatile char *volatile scratch = static_cast<char *>(malloc(24));
  for (int i = 0; i < 32; i++) scratch[i] = 0x7f;
}

void sets_mode(const Params *p) {
  multiply(*p);
  setenv("NEIGHBOURS_MODE", "1", 1);
}

void dies_in_that_mode(const Params *p) {
  if (getenv("NEIGHBOURS_MODE")) abort();
  multiply(*p);
}

// Wrong in the one launch that finds the file $ONCE.
void wrong_once(const Params *p) {
  multiply(*p);
  if (unlink(getenv("ONCE")) == 0) p->out[0] += 1000;
}

void starts_slowly(const Params *p) {
  if (!getenv("NEIGHBOURS_STARTED")) usleep(1500000);
  setenv("NEIGHBOURS_STARTED", "1", 1);
  multiply(*p);
}

void is_always_slow(const Params *p) {
  usleep(1500000);
  multiply(*p);
}
}
