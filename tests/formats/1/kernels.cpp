struct Params { const float *a, *b; float *out; int m, n, k; };

static void multiply(const Params *p, int products) {
  for (long i = 0; i < long(p->m) * p->n; i++) {
    p->out[i] = 0;
    for (int t = 0; t < products; t++) p->out[i] += p->a[i / p->n * p->k + t] * p->b[i % p->n * p->k + t];
  }
}

extern "C" void right(const Params *p) { multiply(p, p->k); }
extern "C" void short_loop(const Params *p) { multiply(p, p->k - 1); }
extern "C" void empty(const Params *) {}
