"""Moving a wanted problem to the nearest one that an instance's `requires` allows."""

import ast
import bisect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster import Instance
from muster.model import expressions
from muster.model.expressions import EVALUATION_ERRORS, Definitions, Scope, scope_of
from muster.model.signature import COUNTS
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import DataContract
from muster_sweep.cases.strides import case_values, stride_rules

#: How far from a wanted size every value is tried. Beyond it only likely ones are.
_NEAR = 300
_LARGEST = 1 << 20
#: A limit on a size is looked for up to here.
_UNLIMITED = 1 << 30
_MAX_REPAIRS = 24
_MOST_THRESHOLDS = 24
#: Sizes that most libraries take, since they have many divisors.
_ANCHORS = (384, 256, 1920, 96, 64, 48, 16, 8)

Sizes = dict[str, int]


class _Rule(Struct):
    text: str
    #: The free sizes that it depends on, those that are cheapest to move first.
    sizes: tuple[str, ...]
    holds: Callable[[Sizes], bool]


class Fitter:
    """Treats each requirement as a black box, and searches along the sizes that it mentions."""

    def __init__(
        self,
        contract: DataContract,
        requires: Sequence[str],
        let: Definitions,
        padding: str,
        pinned: Mapping[str, Any],
        sm_count: int,
        tile: Mapping[str, int],
    ) -> None:
        self._tile = tile
        self._pinned = {name: value for name, value in pinned.items() if name in COUNTS}
        free = [
            *reversed(contract.computation.operation.sizes),
            *sorted(contract.parameters & {"split_k", "batch"}),
        ]
        self._free = [name for name in free if name not in pinned]
        self._fixed = case_values(contract, Case(), sm_count)
        self._scope, self._strides = scope_of(let), scope_of(stride_rules(contract, padding))
        texts = [part for text in requires for part in expressions.conjuncts(text)]
        # Whoever picks the scalars also tries them against the requirements.
        self._rules = [
            self._rule(text) for text in texts if not self._scope.mentions(text) & {"alpha", "beta"}
        ]
        self._constants = sorted(_constants([*texts, *(text for _, text in self._scope.used(*texts))]))
        self._nearest: dict[tuple[str, int], int | None] = {}
        self._fitted: dict[tuple[int, ...], Sizes | None] = {}
        #: The requirement that the last failed search could not meet.
        self.obstacle = ""

    def _rule(self, text: str) -> _Rule:
        mentioned = self._scope.mentions(text)
        strides = sorted(mentioned & self._strides.definitions.keys())
        depends = self._strides.mentions(*mentioned)
        evaluate, evaluate_strides = self._scope.compile(text), self._strides.compile(*strides)
        values = dict(self._fixed)

        def holds(sizes: Sizes) -> bool:
            values.update(sizes)
            try:
                if strides:
                    values.update(zip(strides, evaluate_strides(values), strict=True))
                return bool(evaluate(values)[0])
            except EVALUATION_ERRORS:
                return False

        return _Rule(text, tuple(name for name in self._free if name in depends), holds)

    def fit(self, wanted: Mapping[str, int]) -> Sizes | None:
        sizes = {
            name: self._pinned.get(name, wanted.get(name, 1) if name in self._free else 1) for name in COUNTS
        }
        if (key := tuple(sizes.values())) not in self._fitted:
            self._fitted[key] = self._search(sizes)
        return self._fitted[key]

    def largest(self, name: str) -> int | None:
        """The largest value of a size that is allowed while the others are at their least, if any."""
        rules = [rule for rule in self._rules if name in rule.sizes]
        if not rules or not (sizes := self.fit({})):
            return None
        first = sizes[name]
        above = range(first + 1, first + _NEAR)
        second = next((v for v in above if all(rule.holds(sizes | {name: v}) for rule in rules)), 2 * first)

        def is_refused(steps: int) -> bool:
            return not all(rule.holds(sizes | {name: first + steps * (second - first)}) for rule in rules)

        most_steps = (_UNLIMITED - first) // (second - first)
        if most_steps < 1 or not is_refused(most_steps):
            return None
        steps = bisect.bisect_left(range(most_steps), True, key=is_refused) - 1
        return first + max(steps, 0) * (second - first)

    def _search(self, sizes: Sizes) -> Sizes | None:
        if all(rule.holds(sizes) for rule in self._rules):
            return sizes
        for name in self._free:
            if (nearest := self._fit_alone(name, sizes)) is None:
                return None
            sizes[name] = nearest
        for _ in range(_MAX_REPAIRS):
            broken = next((rule for rule in self._rules if not rule.holds(sizes)), None)
            if broken is None:
                return sizes
            self.obstacle = broken.text
            kept = [rule for rule in self._rules if rule.holds(sizes)]
            alone = [rule for rule in kept if len(rule.sizes) == 1]
            # Rather break a rule that ties sizes together than give up: the next round may mend it.
            attempts = ((name, rules) for rules in (kept, alone) for name in broken.sizes)
            for name, rules in attempts:
                if (value := self._move(name, sizes, [broken, *rules])) is not None:
                    sizes[name] = value
                    break
            else:
                if not self._scale(sizes, broken):
                    return None
        return None

    def _scale(self, sizes: Sizes, broken: _Rule) -> bool:
        """Move all of a rule's sizes at once, and as little as will do, where no single one can meet it."""
        values = sorted({*(2**power for power in range(13)), *self._constants})
        own = {name: sizes[name] for name in broken.sizes if len(name) == 1}
        moves = itertools.chain(
            ({name: min(size, value) for name, size in own.items()} for value in reversed(values)),
            ({name: max(size, value) for name, size in own.items()} for value in values),
            (dict.fromkeys(own, value) for value in values),
        )
        for move in moves:
            trial = sizes | move
            trial |= {name: self._fit_alone(name, trial) or 1 for name in broken.sizes}
            if broken.holds(trial):
                sizes.update(trial)
                return True
        return False

    def _fit_alone(self, name: str, sizes: Sizes) -> int | None:
        """The nearest value that meets the rules on this size alone."""
        wanted = sizes[name]
        if (name, wanted) not in self._nearest:
            rules = [rule for rule in self._rules if rule.sizes == (name,)]
            value = self._move(name, sizes, rules)
            tile = self._tile.get(name, 1)
            if value is None:
                self.obstacle = " and ".join(rule.text for rule in rules)
            elif 1 < wanted < value and tile > 1 and value == self._fit_alone(name, sizes | {name: 1}):
                # Below a floor such as m >= 40, keep the place within the tile instead of piling up on it.
                raised = wanted + -(-(value - wanted) // tile) * tile
                if value - wanted >= tile or self._move(name, sizes | {name: value + 1}, rules) == value + 1:
                    value = self._move(name, sizes | {name: raised}, rules)
            self._nearest[name, wanted] = value
        return self._nearest[name, wanted]

    def _move(self, name: str, sizes: Sizes, rules: list[_Rule]) -> int | None:
        tests = [rule.holds for rule in rules if name in rule.sizes]
        trial = dict(sizes)
        for value in self._candidates(name, sizes):
            trial[name] = value
            if all(holds(trial) for holds in tests):
                return value
        return None

    def _candidates(self, name: str, sizes: Sizes) -> Iterator[int]:
        """A size just short of a boundary moves down first, so that it stays short of it; others move up."""
        wanted, tile = sizes[name], self._tile.get(name, 1)
        above = range(wanted, wanted + _NEAR)
        below = range(wanted, max(wanted - _NEAR, 0), -1)
        is_short = (wanted + 1) % 8 == 0 or (tile > 2 and (wanted + 1) % tile == 0)
        yield from itertools.chain(*((below, above) if is_short else (above, below)))
        anchors = {*self._constants, *sizes.values(), *(2**power for power in range(17))}
        anchors |= {first * second for first in sizes.values() for second in self._constants}
        likely = {-(-wanted // anchor) * anchor for anchor in anchors} | anchors
        for constant in self._constants:
            likely.update(range(max(constant - _NEAR, 1), constant + _NEAR))
        yield from sorted(
            (value for value in likely if value <= _LARGEST), key=lambda value: abs(value - wanted)
        )


def _constants(texts: Iterable[str]) -> set[int]:
    """The whole numbers in expressions, and those that constant parts of them come to."""
    found = set()
    for node in (node for text in texts for node in ast.walk(expressions.parse(text))):
        if isinstance(node, ast.Constant | ast.BinOp) and not expressions.names(part := ast.unparse(node)):
            try:
                (value,) = scope_of(()).compile(part)({})
            except EVALUATION_ERRORS:
                continue
            if isinstance(value, int) and 1 < value <= _LARGEST:
                found.add(value)
    return found


def thresholds(instance: Instance) -> list[tuple[str, int]]:
    """The sizes on both sides of each point at which a step's `when` changes, if that depends on one size."""
    found: dict[tuple[str, int], None] = {}
    scope = instance.scope
    for text in (part for step in instance.launch if step.when for part in _comparisons(step.when, scope)):
        if len(names := scope.mentions(text)) != 1 or (name := min(names)) not in COUNTS:
            continue
        evaluate = scope.compile(text)
        for constant in sorted(_constants([text, *(used for _, used in scope.used(text))])):
            for size in (constant - 1, constant):
                with suppress(*EVALUATION_ERRORS):
                    if bool(evaluate({name: size})[0]) != bool(evaluate({name: size + 1})[0]):
                        found |= dict.fromkeys([(name, size), (name, size + 1)])
    return list(found)[:_MOST_THRESHOLDS]


def _comparisons(text: str, scope: Scope) -> Iterator[str]:
    for source in (text, *(used for _, used in scope.used(text))):
        nodes = ast.walk(expressions.parse(source))
        yield from (ast.unparse(node) for node in nodes if isinstance(node, ast.Compare))


def learn_requirements(
    contract: DataContract, pinned: Mapping[str, Any], supports: Callable[[Case], bool]
) -> list[str]:
    """Find out from a library's `supports` function which multiples it wants.

    These requirements only guide the choice of sizes. The library still has the last word on each case.
    """
    free = [size for size in contract.computation.operation.sizes if size not in pinned]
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
