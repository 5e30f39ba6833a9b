"""JSON Schemas for editors. They check keys and shapes in canonical spelling; the readers check the rest."""

from collections.abc import Iterable
from typing import Any

from muster.catalogue import suites
from muster.files import known
from muster.model import epilogues, operations
from muster.model.dtypes import DType, Layout
from muster.packs import reader

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number"]}
_EXPRESSION: Schema = {"type": ["string", "number", "boolean"]}
#: A matrix variable, which YAML reads as a mapping where it has no quotes.
_VARIABLE: Schema = {"$ref": "#/definitions/variable"}


def _either(*schemas: Schema) -> Schema:
    return {"anyOf": list(schemas)}


def _list(item: Schema) -> Schema:
    """A list, or one value that stands for a list of one."""
    return _either(item, {"type": "array", "items": _either(item, {"type": "null"})})


def _named(value: Schema) -> Schema:
    return {"type": "object", "propertyNames": {"pattern": r"^[A-Za-z_]\w*$"}, "additionalProperties": value}


def _such_as(examples: Iterable[object]) -> Schema:
    return {"type": "string", "examples": list(map(str, examples))}


def _keys(keys: dict[str, tuple[Schema, str]], *required: str, other: Schema | None = None) -> Schema:
    """A mapping from each key's schema and description. An optional key may be left empty."""
    properties = {
        key: {"description": description}
        | _either(schema, *filter(None, [other]), *[{"type": "null"}] * (key not in required))
        for key, (schema, description) in keys.items()
    }
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "additionalProperties": False,
    }


def _pack_keys(keys: dict[str, tuple[Schema, str]], *required: str) -> Schema:
    return _keys(keys, *required, other=_VARIABLE)


def _file(title: str, version: int, keys: dict[str, tuple[Schema, str]], *required: str) -> Schema:
    top = {"$schema": (_TEXT, "For editors."), "muster": ({"const": version}, "The format's version.")}
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": title} | _keys(
        top | keys, "muster", *required
    )


_BOOLEAN: Schema = {"type": "boolean"}
_DTYPE = _such_as(DType)
_MATRIX = _such_as(f"{dtype}:{layout}" for dtype in DType for layout in (Layout.row, Layout.col))
_EXPRESSIONS = _list(_either(_EXPRESSION, _VARIABLE))
_OP = _such_as(operations.BUILT_IN), "The operation."
_EPILOGUE = _such_as(epilogues.NAMED), "A name, or an expression over acc, d0…, alpha and beta."
_SPLIT = {"enum": ["none", "atomic", "workspace"]}
_TARGET = _such_as(["host", "sm_80", "sm_90a", "gfx942"])

_SOURCE = {
    "source": (_TEXT, "A file to compile on first use."),
    "defines": (_named(_either(_EXPRESSION, _VARIABLE)), "Macros."),
}
_BINARY = _either(_TEXT, _pack_keys(_SOURCE, "source"))
_WHEN = {"when": (_EXPRESSION, "The step runs only if this holds.")}
_SYMBOL = {
    "symbol": (_TEXT, "The function's name in the binary."),
    "args": (
        _list(_either(_such_as(["ptr a", "i32 m", "pad 4"]), _VARIABLE)),
        "TYPE EXPRESSION, or pad BYTES.",
    ),
}
_KERNEL = {
    "module": (_BINARY, "A cubin, fatbin, PTX file, hsaco or, on the host, shared object."),
    **_SYMBOL,
    "grid": (_EXPRESSIONS, "In blocks: a list, or one comma-separated expression."),
    "block": (_EXPRESSIONS, "In threads."),
    "shared": (_EXPRESSION, "Bytes of dynamic shared memory."),
    "cluster": (_EXPRESSIONS, "In blocks."),
    "cooperative": (_BOOLEAN, "Whether all blocks must run at once."),
}
_LIBRARY = {
    "library": (_BINARY, "A shared object whose C function launches the kernel and returns 0."),
    **_SYMBOL,
    "supports": (_TEXT, "A function of the same arguments that returns NULL, or a reason."),
    "workspace_size": (_TEXT, "A function of the same arguments that returns bytes."),
}
_CALLEE = {
    "instance": (_TEXT, "Another registered instance."),
    "with": (_named(_either(_EXPRESSION, _VARIABLE)), "Its variables, as expressions of this one's."),
}
_STEP = _either(
    _pack_keys(_KERNEL | _WHEN, "module", "symbol"),
    _pack_keys(_LIBRARY | _WHEN, "library", "symbol"),
    _pack_keys(_CALLEE | _WHEN, "instance"),
    _VARIABLE,
)
_NUMERICS = {
    "partial": (_DTYPE, "The narrowest dtype that a partial sum passes through."),
    "acc_bits": (_TEXT, "Fraction bits kept in sums."),
    "epilogue_dtype": (_DTYPE, "The dtype in which the epilogue is computed."),
    "function_error": (_TEXT, "The relative error of exp, tanh and the like."),
    "rounding": ({"enum": ["nearest", "toward_zero"]}, "Of the output."),
    "overflow": ({"enum": ["wrap", "saturate"]}, "Of the output."),
    "flush": (_BOOLEAN, "Whether subnormals may become zero."),
}
_INSTANCE = {
    "name": (_TEXT, "Unique in the pack."),
    "matrix": (_named({}), "Each variable's values: one instance for each combination."),
    "exclude": (_EXPRESSIONS, "Expressions that drop combinations."),
    "let": (_named(_either(_EXPRESSION, _VARIABLE)), "Named expressions."),
    "op": _OP,
    "target": (_TARGET, "What the binaries were built for."),
    "a": (_MATRIX, "dtype:layout"),
    "b": (_MATRIX, "dtype:layout"),
    "ds": (
        _list(_either(_such_as(f"f32:{layout}" for layout in Layout), _VARIABLE)),
        "The epilogue's operands.",
    ),
    "out": (_MATRIX, "dtype:layout"),
    "acc": (_DTYPE, "The accumulator's dtype."),
    "epilogue": _EPILOGUE,
    "tile": (_EXPRESSIONS, "The tile's m, n and k."),
    "stages": (_TEXT, "The pipeline's depth."),
    "requires": (_EXPRESSIONS, "Expressions that must hold, or the problem is unsupported."),
    "align": (
        _either(_EXPRESSIONS, _named(_either(_TEXT, _VARIABLE))),
        "Bytes, for all pointers or for each.",
    ),
    "alias": (
        _pack_keys({"out": (_such_as(["d0"]), "The input whose buffer it shares.")}),
        "For an in-place kernel.",
    ),
    "scalars": (_DTYPE, "The dtype of alpha and beta."),
    "split": (_SPLIT, "How the slices of k are combined."),
    "workspace": (_EXPRESSION, "Bytes."),
    "zeroed": (
        _list(_either({"enum": ["out", "workspace"]}, _VARIABLE)),
        "What the caller clears before each launch.",
    ),
    "deterministic": (_BOOLEAN, "Whether repeats agree bit for bit."),
    "numerics": (_pack_keys(_NUMERICS), "How precisely the kernel computes."),
    "launch": (_list({"$ref": "#/definitions/step"}), "Steps, run in order on one stream."),
}
_PACK = {
    "name": (_TEXT, "Default: the file's name."),
    "defaults": ({"$ref": "#/definitions/instance"}, "Keys that every instance inherits."),
    "instances": (_list({"$ref": "#/definitions/instance"}), "Each kernel's contract and launch."),
}
_DEFINITIONS = {
    "variable": _either(
        {"type": "string", "pattern": r"\{[A-Za-z_]\w*\}"},
        {"type": "object", "minProperties": 1, "maxProperties": 1, "additionalProperties": {"type": "null"}},
    ),
    "step": _STEP,
    "instance": _pack_keys(_INSTANCE),
}

_AXES = {
    "m": "Rows of the output.",
    "n": "Columns of the output.",
    "k": "Terms in each sum.",
    "batch": "Problems in one launch.",
    "split_k": "Slices of k.",
    "alpha": "The epilogue's alpha.",
    "beta": "The epilogue's beta.",
}
_TEST = {
    "name": (_TEXT, "Starts each test's id."),
    "op": _OP,
    "epilogue": _EPILOGUE,
    "types": (
        _list(_list({"type": "string"})),
        "Tuples: the dtypes of a, b, acc, each d and out, then the layouts.",
    ),
    "sizes": (
        _list(_either(_list(_TEXT), _keys({key: (_TEXT, text) for key, text in _AXES.items()}))),
        "Each is m, n and k, or a mapping. Without sizes, cases are derived.",
    ),
    "problems": (_list(_TEXT), "CSV files of sizes."),
    "split": (_SPLIT, "Match only instances with this split-K mode."),
    "instances": (_list(_TEXT), "Match only instances whose names fit these globs."),
    **{
        key: (_list(_TEXT), f"{text} Crossed with the other lists and with `sizes`.")
        for key, text in _AXES.items()
    },
}
_SUITE = {
    "packs": (_list(_TEXT), "Packs to take instances from."),
    "plugins": (_list(_TEXT), "Plugins to take instances from."),
    "tests": (_list(_keys(_TEST)), "Several tests, which share the keys at the top."),
    **_TEST,
}

_FAILURE = {
    "name": (_list(_TEXT), "Instances' names, or globs."),
    "pack": (_TEXT, "A pack's name, or a glob."),
    "target": (_list(_TARGET), "Targets, or globs."),
    "verdict": (_list({"enum": list(known.FAILURES)}), "Default: any failure."),
    "reason": (_TEXT, "Why it fails."),
    "expires": (
        {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"},
        "The last day on which the entry holds.",
    ),
}
_KNOWN = {
    "failures": (
        _list(_keys(_FAILURE, "name", "reason", "expires")),
        "The instances that are expected to fail.",
    )
}

SCHEMAS = {
    "pack": _file("Muster pack", reader.VERSION, _PACK, "instances") | {"definitions": _DEFINITIONS},
    "suite": _file("Muster suite", suites.VERSION, _SUITE),
    "known": _file("Muster known failures", known.VERSION, _KNOWN),
}
