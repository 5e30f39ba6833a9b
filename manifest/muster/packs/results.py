"""Readers of the keys that say what is computed beyond a plain sum: `groups`, `outputs` and the like."""

import re
from functools import partial
from typing import Any

from msgspec.structs import replace

from muster.errors import Invalid, under, unknown
from muster.files import fields
from muster.files.fields import Fields
from muster.model import epilogues
from muster.model.dtypes import DType, Layout
from muster.model.groups import GroupLayout, Groups
from muster.model.operations import GEMM, REDUCE
from muster.model.outputs import MAX_OUTPUTS, RESULT, Output, Reduction
from muster.model.signature import SCALARS, Signature, variables_of
from muster.packs.values import MAX_TILE, Context, read_count, read_operand

MAX_TOP_K = 256
_GATED = "a gated epilogue reads acc0 and acc1, as `silu(acc0) * acc1` does"
_SPELLINGS = {"add": "sum", "avg": "mean", "absmax": "amax"}
#: The index that goes with each extreme of a `reduce`.
_INDICES = {
    Reduction.max: Reduction.argmax,
    Reduction.amax: Reduction.argmax,
    Reduction.min: Reduction.argmin,
}


def read_groups(value: Any, context: Context) -> Groups:
    if isinstance(value, int):
        raise Invalid("write a layout, as in `groups: {layout: masked}`; a fixed count goes under `requires`")
    entry = Fields({"layout": value} if isinstance(value, str) else value, ("layout", "align", "top_k"))
    layout = GroupLayout(entry.need("layout", fields.one_of("layout", list(map(str, GroupLayout)))))
    align = entry.get("align", lambda own: read_count(own, context, 1, MAX_TILE), 1)
    top_k = entry.get("top_k", lambda own: read_count(own, context, 1, MAX_TOP_K), 1)
    if top_k > 1 and layout is not GroupLayout.routed:
        raise Invalid(f"only routed rows go to several groups, and these are {layout}", "top_k")
    if align > 1 and layout is GroupLayout.masked:
        raise Invalid(
            "each masked group has a matrix of its own; state a multiple of m under `requires`", "align"
        )
    return Groups(layout, align, top_k)


def read_reduction(value: Any) -> Reduction:
    word = fields.text(value)
    return Reduction(
        fields.one_of("reduction", list(map(str, Reduction)))(_SPELLINGS.get(word.lower(), word))
    )


def read_own_reduction(value: Any) -> Reduction | None:
    """A signature leaves out the default."""
    return None if (reduction := read_reduction(value)) is Reduction.sum else reduction


def read_outputs(value: Any, context: Context) -> tuple[tuple[str, Output], ...]:
    given = {name: own for name, own in fields.mapping(value).items() if own is not None}
    if len(given) >= MAX_OUTPUTS:
        raise Invalid(f"{len(given)} outputs are past the limit of {MAX_OUTPUTS - 1}")
    return tuple(fields.named(partial(_output, context))(given).items())


def _output(context: Context, value: Any) -> Output:
    entry = Fields({"type": value} if isinstance(value, str) else value, ("type", "value", "reduction"))
    operand = entry.need("type", read_operand)
    formula = entry.get(
        "value", lambda own: epilogues.canonical(fields.text(own), context.definitions), RESULT
    )
    default = None if operand.layout in (Layout.row, Layout.col) else Reduction.sum
    return Output(operand, formula, entry.get("reduction", read_reduction, default))


def check_results(signature: Signature) -> None:
    """Hold these keys, and the epilogue, against the rest of the signature."""
    for key in ("groups", "gate"):
        if getattr(signature, key) and signature.operation.formula != GEMM.formula:
            raise Invalid(f"only a gemm has this, and the op is {signature.operation.name}", key)
    if not signature.out and not signature.outputs:
        raise Invalid("the key 'out' is missing")
    with under("epilogue"):
        _check_variables(signature, signature.epilogue)
    if signature.reduction:
        with under("reduction"):
            _check_reduction(signature, signature.reduction)
    taken = variables_of(replace(signature, outputs=(), buffers=())) if signature.outputs else frozenset()
    for name, output in signature.outputs:
        with under("outputs", name):
            check_new_name(name, taken)
            _check_output(signature, output)
    if signature.gate and not {"acc0", "acc1"} <= signature.computation.variables:
        raise Invalid(_GATED, "epilogue")


def check_new_name(name: str, taken: frozenset[str]) -> None:
    if name in (*taken, "out", "batch", "acc", "all", "none") or name.startswith(("ld_", "stride_")):
        raise Invalid(f"the name {name} is taken; choose another")


def _check_variables(signature: Signature, formula: str, *more: str) -> None:
    sums = ("acc0", "acc1") if signature.gate else ("acc",)
    known = [*sums, *more, *SCALARS, *(f"d{index}" for index in range(len(signature.ds)))]
    for name in sorted(epilogues.variables(formula).difference(known)):
        if re.fullmatch(r"d\d+", name):
            raise Invalid(f"{formula} reads {name}, which `ds` does not list")
        if name == "acc":
            raise Invalid(_GATED)
        raise Invalid(unknown("name", name, known) + "; only a `gate` gives it" * (name in ("acc0", "acc1")))


def _check_reduction(signature: Signature, reduction: Reduction) -> None:
    if signature.operation.formula != REDUCE.formula:
        raise Invalid("only `op: reduce` has this; a statistic of the results goes under `outputs`")
    if signature.acc.parts == 2 or signature.quantized:
        raise Invalid("complex and quantized values can only be summed")
    if reduction.is_index:
        if signature.epilogue != "identity" or signature.outputs or not signature.out:
            advice = (
                "for the extreme and its index, write `reduction: max` and list the index under `outputs`"
            )
            raise Invalid(f"an index has no epilogue and no other outputs; {advice}")
        _check_index(signature.out.dtype)


def _check_index(dtype: DType) -> None:
    if dtype is not DType.i32:
        raise Invalid(f"an index is an i32, not {dtype}")


def _check_output(signature: Signature, output: Output) -> None:
    if signature.acc.parts == 2 or output.type.dtype.parts == 2:
        raise Invalid("complex values have no output but out")
    with under("value"):
        _check_variables(signature, output.value, RESULT)
    if output.reduction and output.reduction.is_index:
        _check_index(output.type.dtype)
    is_own_index = (
        output.reduction is _INDICES.get(signature.reduction or Reduction.sum) and output.value == RESULT
    )
    if output.reduction and output.type.layout in (Layout.row, Layout.col) and not is_own_index:
        raise Invalid(
            "a matrix combines no values; write per_row, per_col or scalar. It can only hold the argmax of a "
            "reduce's max or amax, or the argmin of its min",
            "reduction",
        )
