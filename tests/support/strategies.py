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
FLOATS = [str(dtype) for dtype in DType if dtype not in (*INTEGERS, *COMPLEX)]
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


@st.composite
def contracts(draw):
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
    strides = [f"i64 {kind}_{name}" for name in operands for kind in ("ld", "stride")]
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
        align=pick([1, 4, 16, 256]),
        launch=[
            {"module": "none.so", "symbol": "none", "args": [*strides, "i32 batch", "f64 alpha", "f64 beta"]}
        ],
    )
    return data_contract(instance)


@st.composite
def scenarios(draw, largest_k=70):
    """A contract, and a case whose probe applies to it."""
    contract = draw(contracts())
    scalars = st.sampled_from([1, 0, 2, -1, 0.75, DType.f32.number.nearest(0.7)])
    probes = ["exact", "exact", "real", "real", "heavy", "range_a", "range_b", "subnormal_a"]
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
        padding=draw(st.sampled_from(["none", "odd"])),
        place=draw(st.sampled_from(["end", "start", "skew"])),
        poison=draw(st.sampled_from(["nan", "large"])),
        seed=draw(st.integers(0, 1000)),
    )
    assume(shape_of_inputs(contract, case))
    return contract, case
