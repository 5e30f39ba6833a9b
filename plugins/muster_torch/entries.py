"""What every operation's contract has in common."""

from typing import Any

Entry = dict[str, Any]

HALVES = ("f16", "bf16")
#: Hopper's fp8 tensor cores keep no more.
HOPPER_FP8 = {"acc_bits": 13}
_CUBLAS_FUNCTIONS = ("mm", "bmm", "addmm", "linear", "linear_relu")


def step(function: str, **keys: Any) -> Entry:
    return {"function": f"muster_torch.operations:{function}", "arrays": "torch", **keys}


def entry(device: str, function: str, dtype: str, step_keys: Entry, **keys: Any) -> Entry:
    """A tensor may start at any element, so `align` is 1 unless an operation asks for more."""
    usual = {
        "name": f"{function}_{dtype}_{device}",
        "op": "gemm",
        "target": "host" if device == "cpu" else "sm_80",
        "a": f"{dtype}:row",
        "b": f"{dtype}:col",
        "out": f"{dtype}:row",
        "acc": dtype if dtype in ("f64", "cf32") else "f32",
        "align": 1,
        "launch": [step(function, **step_keys)],
    }
    if device == "cuda" and dtype in HALVES and function in _CUBLAS_FUNCTIONS:
        usual["numerics"] = {"partial": dtype}  # By default, cuBLAS may add the slices of k in that dtype.
    return usual | keys
