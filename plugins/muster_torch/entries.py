"""What every operation's contract has in common."""

from typing import Any

Entry = dict[str, Any]

HALVES = ("f16", "bf16")
CONTIGUOUS = {"contiguous": True}
ROWWISE: Entry = {"ds": ["f32:per_row", "f32:per_col"], "out": "bf16:row", "epilogue": "multiply_multiply"}
FP8_SIZES = ["k % 16 == 0", "n % 16 == 0"]
_CUBLAS_FUNCTIONS = ("mm", "bmm", "addmm", "linear", "linear_relu", "grouped_mm")


def step(function: str, **keys: Any) -> Entry:
    return {"function": f"muster_torch.operations:{function}", "arrays": "torch", **keys}


def entry(device: str, function: str, dtype: str, step_keys: Entry, **keys: Any) -> Entry:
    """A tensor may start at any element, so `align` is 1 unless an operation asks for more."""
    usual: Entry = {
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


def on_hopper(function: str, name: str, requires: list[str], **keys: Any) -> Entry:
    """A product of e4m3, whose sums Hopper's tensor cores keep to 13 bits."""
    hopper: Entry = {"target": "sm_90a", "align": 16, "numerics": {"acc_bits": 13}}
    return entry("cuda", function, "e4m3", CONTIGUOUS, name=name, requires=requires, **hopper | keys)
