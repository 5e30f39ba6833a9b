"""Leading dimensions and batch strides, as expressions, for each kind of padding."""

from functools import lru_cache
from typing import Any

from muster.model.expressions import Definitions, Evaluator, scope_of
from muster.model.problems import NOMINAL_POINTER, extent, packed_strides
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract

#: Elements. Wide padding suits a contract that asks more of its strides than of its pointers.
_WIDE = 256
#: A huge stride puts the last line or plane this many elements from the first, past any 32-bit offset.
_FAR = 2**32
#: The fewest lines or planes that get a huge stride, so that the stride itself still fits an i32.
HUGE_COUNT = 4


@lru_cache(maxsize=4096)
def stride_rules(contract: DataContract, padding: str) -> Definitions:
    """Whatever the instances can be told is padded, each operand differently, and keeps its alignment."""
    signature = contract.signature
    rules = packed_strides(signature)
    names = list(signature.operands)
    for name, operand in signature.operands.items() if padding != "none" else ():
        shape = extent(signature, name)
        unit = max(contract.alignment(name) * 8 // operand.dtype.bits, 1)
        if padding != "odd":
            unit = max(unit, _WIDE)
        rank = 0 if padding == "equal" else names.index("out" if name == contract.alias else name)
        if f"ld_{name}" in contract.parameters and not shape.broadcast:
            rules[f"ld_{name}"] = padded = f"(cdiv({shape.length}, {unit}) + {rank + 1}) * {unit}"
            if padding == "huge_ld":
                rules[f"ld_{name}"] = _huge(padded, shape.lines, f"{shape.planes} == 1")
        if f"stride_{name}" in contract.parameters:
            rules[f"stride_{name}"] = padded = (
                f"(cdiv({rules[f'stride_{name}']}, {unit}) + {rank + 2}) * {unit}"
            )
            if padding == "huge_stride":
                rules[f"stride_{name}"] = _huge(padded, shape.planes, "True")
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
    values.update(dict.fromkeys((*contract.signature.operands, "workspace"), NOMINAL_POINTER))
    values.update(sm_count=sm_count, stream=0)
    return values
