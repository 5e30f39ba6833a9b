"""Why Muster cannot describe some of the generator's operations, and the dtypes of those that it can."""

from typing import Any

from cutlass_library import library

#: The dtypes that the first release described.
FIRST_DTYPES = {"s32": "i32", "s8": "i8", "s4": "i4", "void": "none"} | {
    name: name for name in ("f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "cf32")
}
#: The dtypes that a kernel is told at run time, and what it is told.
RUNTIME_DTYPES = {"f8": "e4m3", "f4": "e2m1"}
DTYPES = FIRST_DTYPES | RUNTIME_DTYPES | {name: name for name in ("u8", "u4", "e2m1", "cf64")}
#: What a kernel that is not checked is listed under. Its id depends on this.
_STAND_INS = {"u8": "i8", "u4": "i4", "s2": "i4", "u2": "i4", "b1": "i4", "cf64": "cf32"}
_KINDS = (
    "Universal",
    "Sparse",
    "Grouped",
    *(f"{kind}Universal3x" for kind in ("", "Sparse", "Blockwise", "BlockScaled")),
    *(f"Grouped{kind}Universal3x" for kind in ("", "Blockwise")),
)


def dtype(element: Any, is_checked: bool) -> str:
    return (DTYPES if is_checked else DTYPES | _STAND_INS).get(element.name, "e4m3")


def obstacle(operation: Any) -> str:
    """An identifier, or "" if there is none."""
    elements = [tensor.element.name for tensor in (operation.A, operation.B, operation.C, operation.D)]
    found = _obstacle(operation)
    # The reason is part of the id, so a dtype with a stand-in comes first, as in the first release.
    dtypes = (name for name in elements if name not in DTYPES or (found and name in _STAND_INS))
    return next((f"using_{name}" for name in dtypes), found)


def _obstacle(operation: Any) -> str:
    kind, tensors = operation.gemm_kind.name, (operation.A, operation.B, operation.C, operation.D)
    holds = {
        "grouped_on_blackwell": "Grouped" in kind and operation.arch > 90,
        "planar_complex": "Planar" in kind,
        "sparse_on_blackwell": "Sparse" in kind and operation.arch > 90,
        "interleaved": any("Interleaved" in tensor.layout.name for tensor in tensors),
        "complex_on_blackwell": operation.is_3x and operation.A.element.name == "cf32",
        "scaling_output": "BlockScaled" in kind and operation.ScaleFactorD.element.name != "void",
        "of_unknown_kind": not _is_known(operation),
    }
    return next((name for name, is_so in holds.items() if is_so), "")


def conjugates(operation: Any) -> tuple[str, ...]:
    operands = {"a": operation.A, "b": operation.B}
    return tuple(name for name, tensor in operands.items() if tensor.complex_transform.name == "conj")


def _is_known(operation: Any) -> bool:
    """A checkout's generator may have anything. Of mixed inputs, only a narrow a is known to have scales."""
    a, b = (library.DataTypeSize[tensor.element] for tensor in (operation.A, operation.B))
    return (
        operation.gemm_kind.name in _KINDS
        and operation.epilogue_functor.name in ("LinearCombination", "LinearCombinationClamp")
        and not (operation.mixed_input_mode and a > b)
        and not ("Grouped" in operation.gemm_kind.name and (a != b or a < 8))
        and not (operation.gemm_kind.name == "Grouped" and operation.scheduler_mode.name != "Device")
        and not (conjugates(operation) and operation.gemm_kind.name != "Universal")
    )
