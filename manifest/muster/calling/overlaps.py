"""Checking a call's addresses: that each operand has memory, and that no output shares any with another."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from msgspec import Struct

from muster.calling.array_layout import ArrayProblem
from muster.errors import Unsupported
from muster.model.expressions import Values
from muster.model.instance import Instance
from muster.model.tensors import Geometry

#: Given the operands' addresses, it raises Unsupported if they may not be used.
AddressCheck = Callable[[Sequence[int]], None]


class Footprint(Struct, frozen=True):
    """The bytes of an operand: stretches of `length` bytes, repeated at each of `steps`."""

    length: int
    #: A positive stride, and how many times it is taken.
    steps: tuple[tuple[int, int], ...]

    @property
    def span(self) -> int:
        return self.length + sum(stride * times for stride, times in self.steps)


def _footprint(geometry: Geometry[int], bits: int) -> Footprint:
    steps = ((geometry.stride, geometry.planes), (geometry.ld, geometry.lines))
    return Footprint(
        geometry.length * bits // 8,
        tuple((step * bits // 8, count - 1) for step, count in steps if count > 1),
    )


@lru_cache(maxsize=4096)
def overlap(first: Footprint, second: Footprint, distance: int) -> bool:
    """Whether two operands share a byte, if the second starts `distance` bytes after the first."""
    # A line of the first starts at a sum of its strides, and one of the second at `distance` plus a sum of
    # its own. The two lines overlap if the difference between those sums lies in a range around `distance`.
    ranges: dict[int, tuple[int, int]] = {}
    for sign, footprint in ((1, first), (-1, second)):
        for stride, times in footprint.steps:
            least, most = ranges.get(stride, (0, 0))
            ranges[stride] = least + min(sign * times, 0), most + max(sign * times, 0)
    terms = [(stride, *ranges[stride]) for stride in sorted(ranges, reverse=True)]
    return _reaches(terms, distance - first.length + 1, distance + second.length - 1)


def _reaches(terms: Sequence[tuple[int, int, int]], low: int, high: int) -> bool:
    """Whether strides, each taken between its least and most times, can add up to a number in a range."""
    if not terms:
        return low <= 0 <= high
    (stride, least, most), *rest = terms
    below, above = sum(s * times for s, times, _ in rest), sum(s * times for s, _, times in rest)
    possible = range(max(least, -((above - low) // stride)), min(most, (high - below) // stride) + 1)
    return any(_reaches(rest, low - times * stride, high - times * stride) for times in possible)


def address_check(instance: Instance, problem: ArrayProblem, values: Values) -> AddressCheck:
    """The check for every call with these shapes and strides. Raises Unsupported if an alias is not exact."""
    computation, alias = instance.computation, instance.alias
    if alias and any(values[prefix + alias] != values[prefix + "out"] for prefix in ("", "ld_", "stride_")):
        raise Unsupported(f"it works in place, so out must be {alias} itself")
    names, unread = list(computation.by_name), computation.unread(values["beta"])
    footprints = {
        index: _footprint(problem.geometries[tensor.name], tensor.dtype.bits)
        for index, tensor in enumerate(computation.tensors)
        if tensor.name in problem.geometries
    }
    apart = [
        (target, footprints[target], -footprints[target].span, index, footprint, footprint.span)
        for target in range(len(computation.inputs), len(names))
        for index, footprint in footprints.items()
        if index < target and names[index] not in unread and (names[index], names[target]) != (alias, "out")
    ]

    def check(pointers: Sequence[int]) -> None:
        if 0 in pointers:
            raise Unsupported(
                f"{names[pointers.index(0)]} has no memory: its pointer is null, "
                "as that of a freed, fake or distributed tensor is"
            )
        for target, output, before, index, other, span in apart:
            if before < (distance := pointers[target] - pointers[index]) < span and overlap(
                other, output, distance
            ):
                raise Unsupported(
                    f"{names[target]} overlaps {names[index]}, on which it does not work in place"
                )

    return check
