"""The signatures that cuBLASLt computes."""

import itertools
from collections.abc import Iterator
from typing import Any

import muster
from muster import DType, Layout, Operand, Signature
from muster_cublas.matmul import ALIGN, WORKSPACE, Matmul

_GEMM = muster.Operation("gemm", "mk,kn->mn")
#: The dtypes of the inputs, the accumulator and the output.
_TYPES = (
    *("f16 f32 f16", "f16 f32 f32", "bf16 f32 bf16", "bf16 f32 f32", "tf32 f32 f32", "f32 f32 f32"),
    *("f64 f64 f64", "i8 i32 i32", "e4m3 f32 f32", "e4m3 f32 f16", "e4m3 f32 bf16"),
)


def instances() -> Iterator[muster.Instance]:
    layouts = Layout.row, Layout.col
    for types, a, b, out, has_d0 in itertools.product(_TYPES, layouts, layouts, layouts, (False, True)):
        inputs, acc, output = map(DType, types.split())
        if inputs.bits == 8 and (a, b) != (Layout.row, Layout.col):
            continue
        result = Operand(output, out)
        epilogue = "linear_combination" if has_d0 else "identity"
        signature = Signature(
            _GEMM, Operand(inputs, a), Operand(inputs, b), (result,) * has_d0, result, acc, epilogue
        )
        name = f"cublas_{epilogue}_{inputs}_{output}_{a}_{b}_{out}"
        yield _instance(name, signature, fast=False)
        if inputs is DType.e4m3:
            yield _instance(f"{name}_fast", signature, fast=True)


def _instance(name: str, signature: Signature, fast: bool) -> muster.Instance:
    uses = [prefix + operand for operand in signature.operands for prefix in ("", "ld_", "stride_")]
    uses += ["m", "n", "k", "batch", "workspace", "stream", "fast", *["alpha", "beta"] * len(signature.ds)]
    out = signature.computation.output
    line = "n" if out.layout is Layout.row else "m"
    keys: dict[str, Any] = {"target": "sm_80"}
    keys |= {key: str(getattr(signature, key)) for key in ("a", "b", "out", "acc", "epilogue")}
    if signature.a.dtype is DType.i8:
        keys["requires"] = ["k % 4 == 0", f"{line} % 4 == 0"]
    elif signature.a.dtype is DType.e4m3:
        keys["requires"] = ["k % 16 == 0", f"{line} % {ALIGN * 8 // out.dtype.bits} == 0"]
        # Hopper's fp8 tensor cores keep 13 fraction bits, with fast accumulation or without.
        keys |= {"target": "sm_89", "numerics": {"acc_bits": 13}}
    return muster.define(
        name=name,
        op="gemm",
        ds=list(map(str, signature.ds)),
        scalars=str(signature.acc),
        align=dict.fromkeys(signature.operands, ALIGN) | {"workspace": 256},
        workspace=WORKSPACE,
        let={"fast": int(fast)},
        launch=[{"call": Matmul(signature), "uses": uses}],
        **keys,
    )
