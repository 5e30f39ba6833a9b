"""Prebuilt host modules whose dot product comes from somewhere that a process may share."""

import subprocess

GOOD = "float s = 0; for (int t = 0; t < k; t++) s += a[t] * b[t]; return s;"
BAD = "return 0;"
_PARAMETERS = "(const float *a, const float *b, int k)"
GEMM = """
struct P { const float *a, *b; float *out; int m, n, k; };
extern "C" void gemm(const P *p) {
  for (int i = 0; i < p->m; i++)
    for (int j = 0; j < p->n; j++) p->out[i * p->n + j] = dot(p->a + i * p->k, p->b + j * p->k, p->k);
}
"""


def build(path, text, *flags):
    """It replaces the file, as a linker does."""
    path.parent.mkdir(exist_ok=True)
    command = ["c++", "-x", "c++", "-", "-x", "none", "-shared", "-fPIC", "-o", path, *flags]
    subprocess.run(command, input=text, text=True, check=True)
    return path


def build_dot(folder, body):
    return build(folder / "libdot.so", f"float dot{_PARAMETERS} {{ {body} }}", "-Wl,-soname,libdot.so")


def plain(folder, body):
    return build(folder / "k.so", f"static float dot{_PARAMETERS} {{ {body} }}{GEMM}")


def with_own_library(folder, body):
    """Every such module has a libdot.so beside it."""
    return build(
        folder / "k.so", f"float dot{_PARAMETERS};{GEMM}", build_dot(folder, body), "-Wl,-rpath,$ORIGIN"
    )


def with_opened_library(folder, body):
    """Every such module has a libdot.so beside it, which it opens as it runs."""
    build_dot(folder, body)
    symbol = 'dlsym(dlopen("libdot.so", RTLD_NOW), "_Z3dotPKfS0_i")'
    text = f"#include <dlfcn.h>\n#define dot ((float (*){_PARAMETERS}){symbol})\n{GEMM}"
    return build(folder / "k.so", text, "-ldl", "-Wl,-rpath,$ORIGIN")


def with_inline_static(folder, body):
    chosen = "inline auto chosen() { static auto *volatile best = own; return best; }\n#define dot chosen()"
    return build(folder / "k.so", f"static float own{_PARAMETERS} {{ {body} }}\n{chosen}{GEMM}")


def with_inline_constant(folder, body):
    table = f"static const float table[] = {{{int(body == GOOD)}}};"
    scale = f"inline const float *scale() {{ {table} return table; }}"
    dot = f"static float dot{_PARAMETERS} {{ return *scale() * [&] {{ {GOOD} }}(); }}"
    return build(folder / "k.so", f"{scale}\n{dot}{GEMM}")


def _with_common_library(folder, library_text, own_text):
    if not (library := folder.parent / "libcommon.so").exists():
        build(library, library_text, "-Wl,-soname,libcommon.so")
    return build(folder / "k.so", f"{own_text}{GEMM}", library, "-Wl,-rpath,$ORIGIN/..")


def with_registry(folder, body):
    """All such modules link to one library, which keeps the first function that it is given."""
    library = "void *first(void *given) { static void *kept = given; return kept; }"
    own = f"static float own{_PARAMETERS} {{ {body} }} void *first(void *);\n"
    return _with_common_library(folder, library, own + "#define dot ((decltype(&own))first((void *)own))")


def with_callback(folder, body):
    """All such modules link to one library, which calls back into whichever loaded it."""
    library = f"float hook{_PARAMETERS}; float dot{_PARAMETERS} {{ return hook(a, b, k); }}"
    return _with_common_library(
        folder, library, f"float hook{_PARAMETERS} {{ {body} }} float dot{_PARAMETERS};"
    )


WAYS_OF_SHARING = [
    with_own_library,
    with_inline_static,
    with_inline_constant,
    with_registry,
    with_callback,
    with_opened_library,
]
