"""The probes that put an extreme at a chosen place. docs/checking.md gives the reasons behind them."""

from collections.abc import Iterator
from random import Random

from msgspec.structs import replace

from muster.model.outputs import Reduction
from muster.model.tensors import Tensor
from muster_sweep.cases import precision, small_numbers
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.fills import Fill, Inputs

#: Whether the values are negative, and whether the peak is larger than the others in magnitude, smaller, or
#: the only one that is not zero.
_Mode = tuple[bool, str]
#: The first of each has no value on the side of zero where a kernel that starts from 0 would be right.
_GREATEST: tuple[_Mode, ...] = ((True, "smaller"), (False, "larger"))
_LEAST: tuple[_Mode, ...] = ((False, "smaller"), (True, "larger"))
_PLACES = ("last", "first", "random")
#: A longer axis may be cut into chunks. The two sides of a power of two end and start one, whatever its size.
_LONG, _CHUNK_PLACES = 256, ("before a power", "at a power")


def _modes(reduction: Reduction) -> tuple[_Mode, ...]:
    if reduction.adds:
        return ((False, "only"),)
    if reduction is Reduction.amax:
        return (True, "larger"), (False, "larger")
    return _LEAST if reduction.seeks_least else _GREATEST


def _peaked(fill: Fill, factor: Tensor, amplitude: int, size: str, **places: int) -> Fill:
    """Values from 1 to an amplitude, and others just above those, with the peak among one kind."""
    low, mask, lift = {
        "larger": (1, amplitude - 1, amplitude),
        "smaller": (1 + amplitude * len(places), amplitude - 1, -amplitude),
        "only": (0, 0, amplitude),
    }[size]
    number = factor.dtype.number
    return replace(fill, low=low, mask=mask, lift=lift, is_signed=False, precision=number.precision, **places)


def partitions(contract: DataContract, case: Case, _: str) -> Inputs:
    """For a `reduce` that seeks an extreme: each element has one, at a place of its own."""
    computation = contract.computation
    (factor,), reduction = computation.factors, computation.reduction
    formats = [*precision.factor_formats(contract, factor), *precision.sum_formats(contract)]
    formats += [computation.output.dtype.number, *precision.finished_formats(contract)]
    amplitude = 4 if min(number.exact_limit for number in formats) >= 8 else 2
    is_negative, size = _modes(reduction)[case.probe.endswith("heavy")]
    if is_negative and not factor.dtype.number.is_signed:
        is_negative, size = False, "smaller" if reduction.seeks_least else "larger"
    fill = _peaked(Fill(0, 0), factor, amplitude, size, depth=max(case.k, 1))
    fill = replace(fill, is_negative=is_negative, is_signed=reduction is Reduction.amax)
    return Inputs(small_numbers.with_small_ds(contract, {factor.name: fill}), 1, True)


def results(contract: DataContract, case: Case, _: str) -> Inputs | None:
    """For statistics of the results: one row and one column of them stand out. Each pass has other ones."""
    computation = contract.computation
    reductions = (output.reduction or Reduction.sum for output in computation.statistics)
    modes = list(dict.fromkeys(mode for reduction in reductions for mode in _modes(reduction)))
    all_places = _PLACES + _CHUNK_PLACES * (max(case.m, case.n) > _LONG)
    if case.part >= (parts := len(modes) * len(all_places)):
        return None
    (is_negative, size), place = modes[case.part % len(modes)], all_places[case.part // len(modes)]
    random = Random(repr((case.m, case.n, case.k, case.part)))
    row, column = (_index(place, own, random) for own in (case.m, case.n))
    places = {"lifted_row": row, "lifted_column": column * (2 if computation.gate == "interleaved" else 1)}
    fills: dict[str, Fill | None] = dict(small := small_numbers.small_fills(contract, 2))
    for factor in computation.factors:
        axes = {
            key: axis for key, axis in zip(places, "mn", strict=True) if axis in computation.indices(factor)
        }
        # Lifting an only row would lift every value.
        keys = [key for key, axis in axes.items() if case.size(axis) > 1] or list(axes)[:1]
        fill = _peaked(small[factor.name], factor, 2, size, **{key: places[key] for key in keys})
        fills[factor.name] = replace(fill, is_negative=is_negative and factor is computation.factors[-1])
    for scale in precision.block_scales_of(contract):
        fills[scale.name] = replace(small[scale.name], is_signed=False)
    for d in computation.epilogue_inputs:  # They must not move the extreme, nor add to a sum's terms.
        fills[d.name] = Fill(int(size != "only" or d in precision.scales_of(contract)), 0, is_signed=False)
    return Inputs(fills, case.size(computation.operation.summed), True, parts)


def _index(place: str, size: int, random: Random) -> int:
    power = 1 << (size - 1).bit_length() >> 1
    places = {"last": size - 1, "first": 0, "before a power": max(power - 1, 0), "at a power": power}
    return places.get(place, random.randrange(size))


def candidates(tm: int, tn: int, tk: int) -> Iterator[Candidate]:
    """The last row and column lie in a partial tile, at the end of a whole one, and far along."""
    peak = Candidate(tm + 1, tn + 3, 2, probe="peak", scalars=(1, 1))
    yield from (peak, replace(peak, k=2 * tk + 1, batch=3, split_k=2))
    for m, n in ((tm, tn), (2 * tm + tm // 2 + 1, 2 * tn - 1), (2 * tm - 1, 2 * tn + tn // 2 + 1)):
        yield replace(peak, m=m, n=n)
    for long, short in ((5 * max(tm, tn) + 1, 3), (4099, 2), (12_291, 1), (70_001, 1)):
        yield from (replace(peak, m=long, n=short), replace(peak, m=short, n=long))
    # The extreme of a single value shows a kernel that starts from a large number, and not from infinity.
    yield Candidate(257, 1, 1, probe="range_a", scalars=(1, 1))
    yield Candidate(1, 257, 1, probe="range_b", scalars=(1, 1))
