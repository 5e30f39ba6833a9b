"""Problems: the sizes and scalars that an instance is asked to compute."""

import cmath
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from muster.errors import Invalid
from muster.model.computation import Computation
from muster.model.expressions import Definitions, Evaluator, Scope
from muster.model.groups import parse_group_sizes
from muster.model.signature import COUNTS, SCALARS

#: A problem's fields.
AXES = (*COUNTS, *SCALARS, "groups", "group_sizes")
MAX_PROBLEMS = 2_000_000
MAX_SIZE = 2**40
#: What stands for every pointer while no memory exists. It meets any alignment.
NOMINAL_POINTER = 1 << 40


class Problem(Struct, frozen=True):
    """Muster chooses whatever is left as None."""

    m: int | None = None
    n: int | None = None
    k: int | None = None
    batch: int | None = None
    split_k: int | None = None
    alpha: complex | None = None
    beta: complex | None = None
    #: For a grouped instance, this takes the place of the batch.
    groups: int | None = None
    #: A distribution's name, such as "skewed", or each group's rows, as in "3+0+5".
    group_sizes: str | None = None

    def given(self) -> dict[str, Any]:
        return {name: value for name in AXES if (value := getattr(self, name)) is not None}

    def __str__(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.given().items())


def parse_counts(spec: object, least: int = 1) -> Sequence[int]:
    """Sizes as cutlass_profiler takes them: `8,72`, and `8:520:32` with both ends included."""
    parts = spec if isinstance(spec, list | tuple | range) else re.split("[,;]", str(spec))
    spans, total = [], 0
    for part in filter(None, (str(part).strip().replace("_", "").removesuffix(".0") for part in parts)):
        if not re.fullmatch(r"\d{1,13}(\s*:\s*\d{1,13}){0,2}", part):
            raise Invalid(f"{part[:80]!r} is not a size; write whole numbers, as in 8,72 or 8:520:32")
        if re.fullmatch(r"0\d\d", part):
            raise Invalid(f"{part!r} looks like the end of a number such as 4,096; a comma separates sizes")
        first, *rest = map(int, part.split(":"))
        last, step = (rest[0] if rest else first), (rest[1] if len(rest) > 1 else 1)
        if not least <= first <= last <= MAX_SIZE or step < 1:
            raise Invalid(f"{part!r}: sizes lie between {least} and 2**40, and a range counts upward")
        spans.append(range(first, last + 1, step))
        if (total := total + len(spans[-1])) > MAX_PROBLEMS:
            raise Invalid(f"{part!r} is past the limit of {MAX_PROBLEMS:,} problems")
    if not spans:
        raise Invalid("no size is given")
    return spans[0] if len(spans) == 1 else list(dict.fromkeys(itertools.chain(*spans)))


def parse_scalar(text: object) -> complex:
    """A finite number, as the plainest of int, float and complex that holds it."""
    try:
        # CUTLASS writes 1+2j as 1+i2.
        plain = re.sub(r"\+i(-?)([\d.].*)", lambda at: f"{at[1] or '+'}{at[2]}j", str(text).replace(" ", ""))
        value = complex(plain.replace("−", "-"))
    except ValueError:
        value = complex("nan")
    if not cmath.isfinite(value):
        raise Invalid(f"{str(text)[:80]!r} is not a finite number")
    if value.imag:
        return value
    return int(value.real) if value.real.is_integer() and abs(value.real) < 2**53 else value.real


def parse_scalars(spec: object) -> Sequence[complex]:
    parts = spec if isinstance(spec, list | tuple) else re.split("[,;]", str(spec))
    if not parts:
        raise Invalid("no number is given")
    return list(dict.fromkeys(map(parse_scalar, parts)))


def least_count(name: str) -> int:
    """A problem is empty if m, n or k is 0."""
    return 0 if name in ("m", "n", "k") else 1


def _parse_distributions(spec: object) -> list[str]:
    """A list of plain numbers is the sizes of one problem's groups."""
    items = spec if isinstance(spec, list | tuple) else list(filter(str.strip, re.split("[,;]", str(spec))))
    if not items:
        raise Invalid("no group sizes are given")
    is_one = all(str(item).strip().isdecimal() for item in items)
    return list(dict.fromkeys(map(parse_group_sizes, [items] if is_one else items)))


def parse_axis(name: str, spec: object) -> Sequence[Any]:
    if name == "group_sizes":
        return _parse_distributions(spec)
    return parse_scalars(spec) if name in SCALARS else parse_counts(spec, least_count(name))


def combinations(axes: Mapping[str, Sequence[Any]]) -> int:
    return math.prod(map(len, axes.values()))


def check_count(count: int) -> None:
    if count > MAX_PROBLEMS:
        raise Invalid(f"{count:,} problems are past the limit of {MAX_PROBLEMS:,}")


def grid(axes: Mapping[str, Sequence[Any]]) -> list[Problem]:
    """Every combination of the values given for some of a problem's fields."""
    check_count(combinations(axes))
    columns = [axes.get(name, [None]) for name in AXES]
    return list(itertools.starmap(Problem, itertools.product(*columns)))


def crossed(listed: Sequence[Problem], axes: Mapping[str, Sequence[Any]]) -> list[Problem]:
    """Each problem with every combination of the axes' values, which take the place of its own."""
    if not axes:
        return list(dict.fromkeys(listed))
    distinct = dict.fromkeys(replace(problem, **dict.fromkeys(axes)) for problem in listed)
    check_count(len(distinct) * combinations(axes))
    return [
        one for problem in distinct for one in grid({k: [v] for k, v in problem.given().items()} | dict(axes))
    ]


@lru_cache(maxsize=4096)
def _packed(computation: Computation) -> tuple[tuple[str, ...], Evaluator]:
    strides = computation.derived()
    return tuple(strides), Scope(tuple(strides.items())).compile(*strides)


def nominal_values(
    computation: Computation, given: Mapping[str, Any], sm_count: int, buffers: Definitions = ()
) -> dict[str, Any]:
    """A value for every variable, as for packed tensors in memory that does not exist yet."""
    values = {**dict.fromkeys((*COUNTS, *SCALARS), 1), **given, "sm_count": sm_count, "stream": 0}
    values.pop("group_sizes", None)  # As a variable, it is a pointer.
    names, evaluate = _packed(computation)
    pointers = dict.fromkeys((*computation.by_name, *dict(buffers), "workspace"), NOMINAL_POINTER)
    return {**dict(zip(names, evaluate(values), strict=True)), **pointers, **values}
