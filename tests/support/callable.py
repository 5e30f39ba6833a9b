"""Instances of `alpha * a * b` that each need something else of the run-time API, for any target."""

import ctypes
from pathlib import Path

import muster
from support.commands import gemm

SOURCE = Path(__file__).with_name("callable.cpp")
KINDS = ("plain", "zeroed_out", "two_steps", "rounds_its_workspace")

capsule_address = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def step(a="a", b="b", out="out", alpha="alpha", adds=0, **strides):
    sizes = ["m", "n", "k", "batch", *(f"{kind}_{x}" for kind in ("ld", "stride") for x in ("a", "b", "out"))]
    args = [f"ptr {pointer}" for pointer in (a, b, out, alpha)]
    args += [f"i64 {strides.get(name, name)}" for name in sizes]
    return {"module": {"source": str(SOURCE)}, "symbol": "multiply", "args": [*args, f"i64 {adds}"]}


def entries(target):
    def entry(name, *launch, **keys):
        return gemm(name, target=target, epilogue="alpha * acc", align=4, launch=list(launch), **keys)

    def through(name, sums):
        first = step(out="sums", adds=1, ld_out="n", stride_out="m * n")
        second = {"instance": "copy", "with": {"a": "sums", "alpha": 1}}
        keys = {"workspace": "4 * m * n * batch + 64", "zeroed": ["workspace"], "let": {"sums": sums}}
        return entry(name, first, second, **keys)

    return [
        entry("plain", step()),
        entry("zeroed_out", step(adds=1), zeroed=["out"]),
        through("two_steps", "workspace + 32"),
        through("rounds_its_workspace", "round_up(workspace + 1, 64)"),
        entry("copy", step(b=0, k=0, ld_b=0, stride_b=0), op="epilogue", b=None),
    ]


def callers(target):
    manifest = muster.Manifest()
    for entry in entries(target):
        manifest.add(entry)
    return {instance.name: muster.Caller(instance) for instance in manifest}
