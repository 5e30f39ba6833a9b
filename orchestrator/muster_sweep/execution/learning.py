"""Learning from a library's `supports` function which multiples it wants, so that derived cases fit it."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract

#: Sizes that most libraries take, being multiples of much.
_ANCHORS = (384, 256, 1920, 96, 64, 48, 16, 8)


def learn_requirements(
    contract: DataContract, pinned: Mapping[str, Any], supports: Callable[[Case], bool]
) -> list[str]:
    """Requirements that only guide the choice of sizes. The library still has the last word on each case."""
    free = [size for size in contract.signature.operation.sizes if size not in pinned]
    anchors = (Case(**{**dict.fromkeys(free, size), **pinned}) for size in _ANCHORS)
    if (anchor := next(filter(supports, anchors), None)) is None:
        return []
    requirements = []
    for name in free:
        size = anchor.size(name)

        def takes(value: int, name: str = name) -> bool:
            return value > 0 and supports(replace(anchor, **{name: value}))

        divisors = (step for step in range(1, size) if size % step == 0)
        step = next((step for step in divisors if takes(size - step) or takes(size + step)), size)
        low, high = 1, size // step
        while low < high and not (low == 1 and takes(step)):
            middle = (low + high) // 2
            low, high = (low, middle) if takes(middle * step) else (middle + 1, high)
        requirements += [f"{name} % {step} == 0"] * (step > 1) + [f"{name} >= {low * step}"] * (low > 1)
    return requirements
