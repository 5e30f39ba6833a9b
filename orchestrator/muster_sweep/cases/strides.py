"""Leading dimensions and batch strides, as expressions, for each kind of padding."""

from functools import lru_cache
from typing import Any

from muster.model.expressions import Definitions, Evaluator, scope_of
from muster.model.problems import NOMINAL_POINTER
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.grouping import sizes_in

#: Elements. Wide padding suits a contract that asks more of its strides than of its pointers.
_WIDE = 256
#: A huge stride puts the last line or plane this many elements from the first, past any 32-bit offset.
_FAR = 2**32
#: The fewest lines or planes that get a huge stride, so that the stride itself still fits an i32.
HUGE_COUNT = 4


@lru_cache(maxsize=4096)
def stride_rules(contract: DataContract, padding: str) -> Definitions:
    """Each stride that the instances take is padded by an amount of its own, and keeps its alignment."""
    rules = contract.computation.derived()
    names = list(contract.computation.by_name)
    for tensor in contract.computation.tensors:
        if (ld := tensor.geometry.ld) in contract.parameters and tensor.has_ld:
            rules[ld] = f"max({rules[ld]}, 1)"  # As the BLAS asks of an empty matrix.
    for tensor in contract.computation.tensors if padding != "none" else ():
        geometry = tensor.geometry
        unit = max(contract.alignment(tensor.name) * 8 // tensor.dtype.bits, 1)
        if padding != "odd":
            unit = max(unit, _WIDE)
        rank = 0 if padding == "equal" else names.index(contract.owner(tensor.name))
        if geometry.ld in contract.parameters and tensor.has_ld:
            rules[geometry.ld] = padded = f"(cdiv({geometry.length}, {unit}) + {rank + 1}) * {unit}"
            if padding == "huge_ld":
                rules[geometry.ld] = _huge(padded, geometry.lines, f"{geometry.planes} == 1")
        if geometry.stride in contract.parameters and tensor.has_batches:
            rules[geometry.stride] = padded = (
                f"(cdiv({rules[geometry.stride]}, {unit}) + {rank + 2}) * {unit}"
            )
            if padding == "huge_stride":
                rules[geometry.stride] = _huge(padded, geometry.planes, "True")
    return tuple(rules.items())


def _huge(padded: str, count: str, condition: str) -> str:
    far = f"round_up({padded} + {_FAR} // ({count} - 1), 8192)"
    return f"{far} if {condition} and {HUGE_COUNT} <= {count} <= 256 else {padded}"


@lru_cache(maxsize=4096)
def _evaluator(contract: DataContract, padding: str) -> tuple[tuple[str, ...], Evaluator]:
    rules = stride_rules(contract, padding)
    names = tuple(name for name, _ in rules)
    return names, scope_of(rules).compile(*names)


def case_values(contract: DataContract, case: Case, sm_count: int) -> dict[str, Any]:
    """Every variable's value in a case, with stand-ins for the pointers and the stream."""
    values = case.problem()
    names, evaluate = _evaluator(contract, case.padding)
    values.update(zip(names, evaluate(values), strict=True))
    values.update({name: NOMINAL_POINTER for name, _ in contract.align})
    if groups := contract.computation.groups:
        values["max_group_size"] = max(sizes_in(groups, case))
    values.update(sm_count=sm_count, stream=0)
    return values
