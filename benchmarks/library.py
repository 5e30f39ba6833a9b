"""Write a large library of tiny, correct host GEMMs, in either form that real libraries bring.

    python benchmarks/library.py DIR --instances 400000 --form json

A module holds one signature on 400 tiles, each under a symbol of its own. One module is compiled, and the
others are copies with a few bytes changed.
"""

import argparse
import itertools
import json
import os
import subprocess
from pathlib import Path

TILE_AXES = {"tm": range(8, 88, 8), "tn": range(8, 88, 8), "tk": (4, 8, 16, 32)}
TILES = list(itertools.product(*TILE_AXES.values()))
DTYPES = ("f32", "f64", "bf16", "i8", "i32")
#: The inputs' dtype, and that of the sums and the output.
TYPES = (("f32", "f32"), ("f64", "f64"), ("bf16", "f32"), ("i8", "i32"), ("i8", "f32"), ("f32", "f64"))
EPILOGUES = ("identity", "relu(acc)", "-acc", "abs(acc)", "2 * acc")
LAYOUTS = ("row", "col")
SIGNATURES = list(itertools.product(EPILOGUES, TYPES, LAYOUTS, LAYOUTS, LAYOUTS))
ARGS = ["ptr a", "ptr b", "ptr out", "i64 ld_a", "i64 ld_b", "i64 ld_out", "i32 m", "i32 n", "i32 k"]

#: These pairs have one GNU hash, so a symbol's tag can be changed in a linked module.
PAIRS = ("ar", "bQ", "c0")
TAG_PAIRS = 8
SETTINGS = "SETTINGS"

SOURCE = """
#include <stdint.h>
#include <string.h>

enum { F32, F64, BF16, I8, I32 };
static const volatile struct { char in, out, a_col, b_col, out_col, epilogue, spare[2]; } settings =
    {'S', 'E', 'T', 'T', 'I', 'N', {'G', 'S'}};
struct Params { const void *a, *b; void *out; int64_t ld_a, ld_b, ld_out; int32_t m, n, k; };

static double load(const void *from, int type, int64_t at) {
  if (type == F32) return ((const float *)from)[at];
  if (type == F64) return ((const double *)from)[at];
  if (type == I8) return ((const int8_t *)from)[at];
  uint32_t bits = (uint32_t)((const uint16_t *)from)[at] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void gemm(const struct Params *p, const uint32_t *grid, const uint32_t *block) {
  int in = settings.in, a_col = settings.a_col, b_col = settings.b_col, epilogue = settings.epilogue;
  for (int64_t i = 0; i < p->m; i++)
    for (int64_t j = 0; j < p->n; j++) {
      double sum = 0;
      for (int64_t l = 0; l < p->k; l++)
        sum += load(p->a, in, a_col ? l * p->ld_a + i : i * p->ld_a + l) *
               load(p->b, in, b_col ? j * p->ld_b + l : l * p->ld_b + j);
      double results[] = {sum, sum < 0 ? 0 : sum, -sum, sum < 0 ? -sum : sum, 2 * sum};
      int64_t at = settings.out_col ? j * p->ld_out + i : i * p->ld_out + j;
      if (settings.out == F32) ((float *)p->out)[at] = results[epilogue];
      else if (settings.out == F64) ((double *)p->out)[at] = results[epilogue];
      else ((int32_t *)p->out)[at] = (int64_t)results[epilogue];
    }
}
#define KERNEL(name) \\
  void name(const struct Params *, const uint32_t *, const uint32_t *) __attribute__((alias("gemm")));
"""

#: An entry, in which `{var}` is filled in by the matrix or by `written_out`.
ENTRY = {
    "name": "gemm_{dtype}_{acc_type}_{la}_{lb}_{lo}_{module}_{tm}x{tn}x{tk}_s{depth}",
    "op": "gemm",
    "target": "host",
    "a": "{dtype}:{la}",
    "b": "{dtype}:{lb}",
    "out": "{acc_type}:{lo}",
    "acc": "{acc_type}",
    "epilogue": "{fused}",
    "tile": ["{tm}", "{tn}", "{tk}"],
    "stages": "{depth}",
    "align": 8,
    "requires": ["cdiv(m, {tm}) <= 65535", "k <= {tk} * 65536"],
    "launch": [
        {
            "module": "modules/{module}.so",
            "symbol": "library_gemm_kernel_{tag}_tile_{tm}x{tn}x{tk}",
            "grid": ["cdiv(n, {tn})", "cdiv(m, {tm})", 1],
            "block": [128, 1, 1],
            "args": ARGS,
        }
    ],
}


def module_variables(number):
    fused, (dtype, acc), la, lb, lo = SIGNATURES[number % len(SIGNATURES)]
    tag = "".join(PAIRS[number // 3**place % 3] for place in range(TAG_PAIRS))
    types = {"dtype": dtype, "acc_type": acc, "la": la, "lb": lb, "lo": lo, "fused": fused}
    return {"module": f"m{number:04}", "tag": tag, **types, "depth": 2 + number % 7}


def write_modules(folder, modules):
    folder.mkdir(parents=True, exist_ok=True)
    first = modules[0]["tag"]
    symbol = ENTRY["launch"][0]["symbol"]
    aliases = [f"KERNEL({symbol.format(tag=first, tm=tm, tn=tn, tk=tk)})\n" for tm, tn, tk in TILES]
    built = folder / "m0000.so"
    flags = ["-O2", "-shared", "-fPIC", "-s", "-Wl,--hash-style=gnu", "-x", "c", "-", "-o", built]
    subprocess.run(
        [os.environ.get("CC", "cc"), *flags], input=SOURCE + "".join(aliases), text=True, check=True
    )
    code = built.read_bytes()
    assert code.count(SETTINGS.encode()) == 1
    for module in modules:
        settings = [DTYPES.index(module["dtype"]), DTYPES.index(module["acc_type"])]
        settings += [LAYOUTS.index(module[key]) for key in ("la", "lb", "lo")]
        settings += [EPILOGUES.index(module["fused"]), 0, 0]
        changed = code.replace(first.encode(), module["tag"].encode())
        (folder / f"{module['module']}.so").write_bytes(changed.replace(SETTINGS.encode(), bytes(settings)))


def written_out(modules):
    """Each instance as a line of JSON."""
    template = json.dumps(ENTRY).replace("%", "%%")
    for name in (*TILE_AXES, "depth"):
        template = template.replace(f'"{{{name}}}"', f"%({name})s")
    for name in (*TILE_AXES, *modules[0]):
        template = template.replace(f"{{{name}}}", f"%({name})s")
    for module, (tm, tn, tk) in itertools.product(modules, TILES):
        yield template % (module | {"tm": tm, "tn": tn, "tk": tk})


def write_library(folder, instances, form="json"):
    """Write the modules and their pack, and return the pack's file."""
    count, rest = divmod(instances, len(TILES))
    if rest or not 0 < count <= 3**TAG_PAIRS:
        raise ValueError(f"expected a multiple of {len(TILES)}, up to {len(TILES) * 3**TAG_PAIRS:,}")
    modules = [module_variables(number) for number in range(count)]
    write_modules(Path(folder, "modules"), modules)
    path = Path(folder, f"library.{form}")
    with path.open("w") as file:
        if form == "json":
            file.write('{"muster": 1, "name": "library", "instances": [\n')
            file.writelines(",\n" * bool(n) + line for n, line in enumerate(written_out(modules)))
            file.write("\n]}\n")
        else:
            import yaml

            matrix = {"modules": modules} | {name: list(values) for name, values in TILE_AXES.items()}
            pack = {"muster": 1, "name": "library", "instances": [{"matrix": matrix, **ENTRY}]}
            yaml.safe_dump(pack, file, sort_keys=False, default_flow_style=None, width=200)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--instances", type=int, default=40_000)
    parser.add_argument("--form", choices=("json", "yaml"), default="json")
    arguments = parser.parse_args()
    print(write_library(arguments.folder, arguments.instances, arguments.form))
