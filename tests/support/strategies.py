"""Hypothesis strategies for contracts and cases."""

from hypothesis import assume
from hypothesis import strategies as st
from msgspec.structs import replace

import muster
from muster import DType
from muster.model import epilogues
from muster.model.groups import DISTRIBUTIONS
from muster.model.outputs import Reduction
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
    *(
        "acc / (1 + d0 ** 2)",
        "clamp(round(acc * d0), -7, 7)",
        "clamp(round(acc / 4096) + 3, 0, 255)",
        "acc * 0.001 + d0",
        "acc * 500",
        "sqrt(abs(acc) + 1)",
        "acc * rsqrt(1 + d0 ** 2)",
    ),
]
GATED = ["silu(acc0) * acc1", "relu(acc0 + d0) * (alpha * acc1)"]
REDUCTIONS = list(map(str, Reduction))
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
    return {
        "quantized": quantized,
        "sparse": sparse,
        "packing": packing,
        "zero_padded": [name for name in packing if pick([False, True])],
        "broadcast": [name for name in inputs if op != "reduce" and pick([False, False, False, True])],
    }


def results(pick, op, is_complex, is_quantized):
    """Groups, a gate, a reduction and more outputs."""
    keys, outputs = {}, {}
    if op == "gemm":
        layouts = [
            {"layout": "contiguous", "align": pick([1, 4])},
            "masked",
            {"layout": "routed", "top_k": pick([1, 2])},
        ]
        keys["groups"] = pick([None, *layouts])
    if is_complex:
        return keys
    if op == "gemm" and (gate := pick([None, None, "halves", "interleaved"])):
        keys |= {"gate": gate, "epilogue": pick(GATED)}
    if op == "reduce" and not is_quantized:
        keys["reduction"] = reduction = pick(REDUCTIONS)
        if reduction.startswith("arg"):
            return keys | {"epilogue": "identity", "out": "i32:row"}
        if index := {"max": "argmax", "amax": "argmax", "min": "argmin"}.get(reduction):
            outputs["index"] = pick([None, {"type": "i32:col", "reduction": index}])
    for number in range(pick([0, 1, 1, 2])):
        layout = pick(list(muster.Layout))
        reduction = None if layout in ("row", "col") else pick(REDUCTIONS)
        dtype = "i32" if reduction in ("argmax", "argmin") else pick(["f32", "f32", "f16", "e4m3", "i32"])
        value = pick(["result", "abs(result)", "result * result", "acc1" if "gate" in keys else "acc"])
        outputs[f"more{number}"] = {"type": f"{dtype}:{layout}", "value": value, "reduction": reduction}
    return (
        keys
        | {"outputs": outputs}
        | ({"out": None} if any(outputs.values()) and pick([False, False, True]) else {})
    )


@st.composite
def contracts(draw, is_detailed=None, has_more_results=None, kind=None):
    def pick(options):
        return draw(st.sampled_from(options))

    kind = kind or pick(["float", "float", "float", "integer", "complex"])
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
        if kind == "infinite":
            inputs = ds = ["f32", "f16", "bf16", "e5m2", "tf32", "f64", "e4m3"]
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
    is_detailed = pick([False, True]) if is_detailed is None else is_detailed
    keys = {"epilogue": epilogue, "out": f"{pick(outputs)}:{pick(['row', 'col'])}"}
    if pick([False, True]) if has_more_results is None else has_more_results:
        keys |= results(pick, op, kind == "complex", is_detailed)
    names = [name for name in sorted(epilogues.variables(keys["epilogue"])) if name[0] == "d"]
    if is_detailed:
        keys |= details(pick, op, kind == "integer", kind == "complex", names)
    keys |= {
        "name": "drawn",
        "op": op,
        "target": "host",
        "a": f"{pick(inputs)}:{pick(['row', 'col'])}",
        "b": f"{pick(inputs)}:{pick(['row', 'col'])}" if op == "gemm" else None,
        "ds": [f"{pick(ds)}:{pick(list(muster.Layout))}" for _ in names],
        "acc": acc,
        "numerics": numerics,
        "align": pick([1, 4, 16, 256]),
    }
    step = {"module": "none.so", "symbol": "none"}
    strides = muster.define(**keys, launch=[step]).computation.packed_strides()
    counts = [*strides, "groups" if keys.get("groups") else "batch"]
    args = [*(f"i64 {name}" for name in counts), "f64 alpha", "f64 beta"]
    instance = muster.define(**keys, launch=[step | {"args": args}])
    return data_contract(instance)


@st.composite
def scenarios(draw, largest_k=70, probe=None, **kinds):
    """A contract, and a case whose probe applies to it."""
    contract = draw(contracts(**kinds))
    scalars = st.sampled_from([1, 0, 2, -1, 0.75, DType.f32.number.nearest(0.7)])
    probes = ["exact", "exact", "real", "real", "single", "ends", "heavy", "range_a", "range_b"]
    probes += ["subnormal_a"] + ["peak"] * 3 * bool(contract.computation.statistics)
    probe = probe or draw(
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
    if probe == "peak":
        case = replace(case, part=draw(st.integers(0, 5)))
    if probe == "masked" and (inputs := shape_of_inputs(contract, case)):
        case = replace(case, part=draw(st.integers(0, inputs.parts - 1)))
    if probe in ("exact", "periodic", "heavy") and (inputs := shape_of_inputs(contract, case)):
        case = replace(case, part=-draw(st.integers(0, 2)) % inputs.parts)  # The last passes differ most.
    if groups := contract.computation.groups:
        count = case.batch + draw(st.integers(groups.top_k - 1, 3))
        case = replace(case, batch=count, group_sizes=draw(st.sampled_from(DISTRIBUTIONS)))
    assume(shape_of_inputs(contract, case))
    return contract, case


def masked_scenarios():
    """Few of the other scenarios' contracts have both a reduction and dtypes with infinities."""
    return scenarios(probe="masked", kind="infinite", is_detailed=False, has_more_results=True)
