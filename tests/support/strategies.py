"""Hypothesis strategies for contracts and cases."""

from hypothesis import assume
from hypothesis import strategies as st

import muster
from muster import DType
from muster.model import epilogues
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.probes import shape_of_inputs

INTEGERS = [str(dtype) for dtype in DType if dtype.number.is_integer]
COMPLEX = [str(dtype) for dtype in DType if dtype.parts == 2]
FLOATS = [str(dtype) for dtype in DType if dtype not in (*INTEGERS, *COMPLEX, "e8m0")]
BYTES = [dtype for dtype in INTEGERS if DType(dtype).bits == 8]
POLYNOMIALS = [
    "identity",
    "add",
    "bilinear",
    "linear_combination",
    "multiply_multiply",
    "add_multiply",
    "multiply_add",
]
CURVES = [
    *("add_relu", "add_silu", "fastgelu", "add_add_fastgelu", "gelu(alpha * acc + d0)", "gelu_tanh(acc)"),
    *("tanh(acc) - d0", "exp(-abs(acc) / 8)", "min(max(acc, 0), 6)", "acc if acc > d0 else 0.1 * acc"),
    "acc / (1 + d0 ** 2)",
]
PACKINGS = [
    "(r1 r2:4) (c1 c2:16) -> c1 r1 c2 r2",
    "(r1 r2:2 r3:3) (c1:2 c2) -> r1 c2 r3 c1 r2",
    "r (c1 c2:5) -> c1 r c2",
]


def details(pick, op, is_integer, is_complex, ds):
    """Quantised, packed, sparse and broadcast inputs."""

    def matrix(dtypes):
        return pick([None, f"{pick(INTEGERS if is_integer else dtypes)}:{pick(['row', 'col'])}"])

    factors = {"gemm": {"a": "mk", "b": "kn"}}.get(op, {"a": "mn"})
    quantized, sparse, inputs = {}, {}, [*factors, *ds]
    for name, axes in factors.items():
        if not is_complex and pick([True, True, False]):
            parts = {
                "scale": matrix(["f32", "f16", "bf16", "e8m0", "e4m3"]),
                "zero": pick([None, pick([1, 6]), matrix(["u4", "i8", "u8", "f16", "f32"])]),
                "offset": pick([None, matrix(["f16", "bf16", "f32"])]),
            }
            quantized[name] = parts | {"block": [pick([1, 3, 8, axis]) for axis in axes]}
            inputs += [f"{part}_{name}" for part, value in parts.items() if isinstance(value, str)]
            if parts["zero"] or parts["offset"]:
                continue
        if op == "gemm":
            sparse[name] = pick([None, None, None, "2:4", "1:2", "4:8"])
    packing = {name: pick(PACKINGS) for name in inputs if pick([False, False, True])}
    return inputs, {
        "quantized": quantized,
        "sparse": sparse,
        "packing": packing,
        "zero_padded": [name for name in packing if pick([False, True])],
        "broadcast": [name for name in inputs if op != "reduce" and pick([False, False, False, True])],
    }


@st.composite
def contracts(draw, is_detailed=None):
    def pick(options):
        return draw(st.sampled_from(options))

    kind = pick(["float", "float", "float", "integer", "complex"])
    if kind == "complex":
        inputs, acc, outputs, ds, numerics = [*COMPLEX, "f32"], pick(COMPLEX), COMPLEX, [*COMPLEX, "f32"], {}
    elif kind == "integer":
        inputs, acc, outputs, ds, numerics = (
            INTEGERS,
            "i32",
            [*INTEGERS, "f16", "f32"],
            [*INTEGERS, "f32"],
            {},
        )
    else:
        inputs, acc, outputs = FLOATS + BYTES, pick(["f32", "f32", "f64", "f16", "bf16"]), FLOATS + BYTES
        ds = FLOATS + BYTES
        departures = [
            {},
            {},
            {"partial": "f16"},
            {"partial": "bf16"},
            {"acc_bits": 13},
            {"epilogue_dtype": "f16"},
            {"sum_dtype": "f16"},
            {"sum_dtype": "bf16"},
            {"operand_dtype": "f16"},
            {"operand_dtype": "bf16"},
        ]
        numerics = pick(departures) if acc == "f32" else {}
    numerics = numerics | {
        "rounding": pick(["nearest", "toward_zero"]),
        "overflow": pick(["wrap", "saturate"]),
    }
    op, epilogue = (
        pick(["gemm", "gemm", "reduce", "epilogue"]),
        pick(POLYNOMIALS + CURVES * (kind != "complex")),
    )
    count = sum(name[0] == "d" for name in epilogues.variables(epilogue))
    operands = ["a", *["b"] * (op == "gemm"), *(f"d{index}" for index in range(count)), "out"]
    keys = {}
    if pick([False, True]) if is_detailed is None else is_detailed:
        names, keys = details(
            pick, op, kind == "integer", kind == "complex", operands[1 + (op == "gemm") : -1]
        )
        operands = [*names, "out"]
    strides = [f"i64 ld_{name}" for name in operands if name not in keys.get("packing", ())]
    strides += [f"i64 stride_{name}" for name in operands]
    instance = muster.define(
        name="drawn",
        op=op,
        target="host",
        a=f"{pick(inputs)}:{pick(['row', 'col'])}",
        b=f"{pick(inputs)}:{pick(['row', 'col'])}" if op == "gemm" else None,
        ds=[f"{pick(ds)}:{pick(list(muster.Layout))}" for _ in range(count)],
        out=f"{pick(outputs)}:{pick(['row', 'col'])}",
        acc=acc,
        epilogue=epilogue,
        numerics=numerics,
        **keys,
        align=pick([1, 4, 16, 256]),
        launch=[
            {"module": "none.so", "symbol": "none", "args": [*strides, "i32 batch", "f64 alpha", "f64 beta"]}
        ],
    )
    return data_contract(instance)


@st.composite
def scenarios(draw, largest_k=70, is_detailed=None):
    """A contract, and a case whose probe applies to it."""
    contract = draw(contracts(is_detailed))
    scalars = st.sampled_from([1, 0, 2, -1, 0.75, DType.f32.number.nearest(0.7)])
    probes = [
        "exact",
        "exact",
        "real",
        "real",
        "single",
        "ends",
        "heavy",
        "range_a",
        "range_b",
        "subnormal_a",
    ]
    probe = draw(
        st.sampled_from(
            [*probes, "range_a", "nan_a", "nan_b", "inf_a", "inf_b", "periodic", "periodic", "periodic-real"]
        )
    )
    sizes, batches = st.integers(1, 19), st.integers(1, 2)
    if probe.startswith("periodic"):  # Some sizes are past their periods, and the others are tiny.
        sizes, batches, largest_k = st.sampled_from([1, 2, 5, 43, 48, 90]), st.sampled_from([1, 2, 9]), 6
    if probe == "exact" and draw(st.integers(0, 4)) == 4:
        sizes, largest_k = st.integers(0, 2), 1
    case = Case(
        m=draw(sizes),
        n=draw(sizes),
        k=draw(st.integers(int(largest_k > 1), largest_k)) if contract.computation.operation.summed else 1,
        batch=draw(batches),
        split_k=draw(st.integers(1, 3)),
        alpha=draw(scalars),
        beta=draw(scalars),
        probe=probe,
        part=draw(st.integers(0, 3)) if probe in ("ends", "subnormal_a") else 0,
        padding=draw(st.sampled_from(["none", "odd"])),
        place=draw(st.sampled_from(["end", "start", "skew"])),
        poison=draw(st.sampled_from(["nan", "large"])),
        seed=draw(st.integers(0, 1000)),
    )
    assume(shape_of_inputs(contract, case))
    return contract, case
