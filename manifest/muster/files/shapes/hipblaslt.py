"""What hipblaslt-bench takes: command lines, and YAML. Its m and n are the output's rows and columns."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

from muster.errors import Invalid, Key
from muster.files.shapes.cells import FIELDS, Axes, word
from muster.model import problems

#: The program's name before an option. A script may hold the name in a variable, so `-m 8` matches too.
COMMAND = re.compile(r"(?i)hipblaslt-bench\"?\s++[-\\]|(?<!\S)(?:-m|--sizem)\s++\d")
#: The start of an entry as the library logs it: one mapping on one line.
ENTRY = re.compile(r"^[ \t]*+- *+\{")

_PROGRAM = re.compile(r"(?i)hipblaslt-bench\"?(?=\s)")
_OPTION = re.compile(
    r"(?i)(?<!\S)(?:-(?=[mnk])|--)(?:size)?([mnk]|batch(?:_count)?|splitk|alpha|beta)(?:=|\s++|$|(?=\d))"
    r"[\"']?([^\s\"';&|)]*+)"
)
_FLAT_ENTRY = re.compile(r"[ \t]*+- *+\{([^{}\[\]*&]*+)\}\s*+")
#: What needs a YAML parser: lists of tests, and entries that hold lists, aliases or line breaks.
_STRUCTURE = re.compile(
    r"(?m)^(?:Tests:|[ \t-]*+matrix_size:|\[\s*+\{|[ \t]*+- *+(?:&|\{(?![^{}\[\]*&\n]*+\}[ \t]*+(?:#.*)?$)))"
)
#: A line such as `M: 8`. It takes two to show that a file is YAML, since one may be a table's title.
_SIZE_LINE = re.compile(r"(?im)^[ \t-]*+\"?[mnk]\"?:(?!.*\b[mnk] ?:)(?:[ \t]*+$|[ \t]++[-\d\[*&\"'])")
#: Keys that list mappings. Each mapping is merged into the entry, and gives its own problems.
_OVERLAYS = ("arguments", "alpha_beta", "matrix_size")
_DEFAULT_SIZE = "128"


def commands(line: str) -> Iterator[Axes]:
    """A grouped GEMM repeats its options, and gives a problem for each group."""
    before, *parts = _PROGRAM.split(line)
    for command in [before, *parts] if COMMAND.search(before) else parts:
        given: dict[str, list[str]] = {}
        for option, value in _OPTION.findall(command):
            given.setdefault(FIELDS[word(option.casefold())], []).append(value.rstrip(","))
        groups = max((len(given.get(size, ())) for size in "mnk"), default=0)
        if not groups:
            raise Invalid("the command names no size; if it reads a YAML file, give that file to Muster")
        if len(given.get("split_k", ())) > 1:
            del given["split_k"]  # Several are candidates for tuning.
        for group in range(groups):
            own = {name: every[group if len(every) == groups else -1] for name, every in given.items()}
            yield _axes(own, has_defaults=bool(parts))
        if any(1 < len(given.get(size, ())) < groups for size in "mnk"):
            raise Invalid("-m, -n and -k are repeated, but not equally often")


def entry(line: str) -> Iterator[Axes]:
    if not (flat := _FLAT_ENTRY.fullmatch(line)):
        raise Invalid("the entry does not end with }")
    pairs = [[part.strip(" \t\"'") for part in pair.partition(":")] for pair in flat[1].split(",")]
    for (key, _, _), (rest, colon, _) in itertools.pairwise(pairs):
        if word(key) in FIELDS and rest and not colon:
            raise Invalid(f"{key}: a comma ends the value before {rest[:80]!r}")
    yield _axes(_fields([(key, value) for key, _, value in pairs]), any(p[0] == "function" for p in pairs))


def is_document(text: str) -> bool:
    return bool(_STRUCTURE.search(text)) or len(list(itertools.islice(_SIZE_LINE.finditer(text), 2))) == 2


def document(data: Any) -> Iterator[Axes]:
    """A list of entries, or a mapping that has them under `Tests`."""
    path: tuple[Key, ...] = ()
    defaults: Any = {}
    if isinstance(data, Mapping) and "Tests" in data:
        if data.get("include", "hipblaslt_common.yaml") != "hipblaslt_common.yaml":
            raise Invalid("included files are not read; copy their tests into this one", "include")
        data, defaults, path = data["Tests"], data.get("Defaults") or {}, ("Tests",)
    for index, test in enumerate(data if isinstance(data, list) else [data]):
        try:
            yield from _overlaid(_mapping(defaults) | _mapping(test))
        except Invalid as error:
            raise Invalid(str(error), *path, index) from None


def _mapping(value: Any) -> dict[Any, Any]:
    if not isinstance(value, dict):
        raise Invalid("expected a mapping such as {M: 8, N: 16, K: 64}")
    return value


def _overlaid(test: dict[Any, Any]) -> Iterator[Axes]:
    overlays = [_several(test.pop(key)) for key in _OVERLAYS if key in test]
    problems.check_count(math.prod(map(len, overlays)))
    for chosen in itertools.product(*overlays):
        merged = test | {key: value for overlay in chosen for key, value in _mapping(overlay).items()}
        for key, value in merged.items():
            if any(isinstance(item, dict) and _has_sizes(item) for item in _several(value or [None])):
                raise Invalid(f"the sizes under {key!r} would be lost; list them under matrix_size")
        yield _axes(_fields(list(merged.items())), "function" in merged)


def _has_sizes(mapping: dict[Any, Any]) -> bool:
    return any(FIELDS.get(word(str(key))) in ("m", "n", "k") or key in _OVERLAYS for key in mapping)


def _several(value: Any) -> list[Any]:
    if value == []:
        raise Invalid("a list is empty")
    return value if isinstance(value, list) else [value]


def _fields(pairs: list[tuple[Any, Any]]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, value in pairs:
        if (name := FIELDS.get(word(str(key)))) and given.setdefault(name, value) != value:
            raise Invalid(f"{name} is given twice")
    return given


def _axes(given: dict[str, Any], has_defaults: bool) -> Axes:
    """With `has_defaults`, the entry is known to be hipblaslt-bench's, so a missing size has its default."""
    missing = [size for size in "mnk" if size not in given]
    if len(missing) > (2 if has_defaults else 0):
        raise Invalid(f"no value is given for {' or '.join(missing)}")
    axes: Axes = {}
    for name, value in (dict.fromkeys(missing, _DEFAULT_SIZE) | {"batch": 1} | given).items():
        if name != "split_k" or str(value) != "0":  # 0 leaves it to the kernel.
            try:
                spans = [str(item).replace("..", ":") for item in _several(value)]
                axes[name] = problems.parse_axis(name, spans)
            except Invalid as error:
                raise Invalid(f"{name}: {error}") from None
    return axes
