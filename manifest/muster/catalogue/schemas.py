"""JSON Schemas for editors. They check keys and shapes in canonical spelling; the readers check the rest."""

from muster.catalogue import suites
from muster.files import known
from muster.files.json_schema import TEXT, Properties, Schema, either, list_of, mapping, named
from muster.model.signature import DETAILS
from muster.packs import forms, reader
from muster.packs.instances import DECLARED


def _file(title: str, version: int, keys: Properties, *required: str) -> Schema:
    top = {"$schema": (TEXT, "For editors."), "muster": ({"const": version}, "The format's version.")}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": title}
    return heading | mapping(top | keys, "muster", *required)


_INSTANCE = forms.properties(DECLARED) | {
    "matrix": (named({}), "Each variable's values: one instance for each combination."),
    "exclude": (forms.EXPRESSIONS, "Expressions that drop combinations."),
}
#: A file cannot hold a Python function.
_STEPS = [forms.schema_of(keys.values()) for kind, keys in forms.STEP_KEYS.items() if kind != "call"]
_PACK = {
    "name": (TEXT, "Default: the file's name."),
    "defaults": ({"$ref": "#/definitions/instance"}, "Keys that every instance inherits."),
    "instances": (list_of({"$ref": "#/definitions/instance"}), "Each kernel's contract and launch."),
}
_DEFINITIONS = {
    "variable": either(
        {"type": "string", "pattern": r"\{[A-Za-z_]\w*\}"},
        {"type": "object", "minProperties": 1, "maxProperties": 1, "additionalProperties": {"type": "null"}},
    ),
    "step": either(*_STEPS, forms.VARIABLE),
    "instance": mapping(_INSTANCE, other=forms.VARIABLE),
}

_AXES = {
    "m": "Rows of the output.",
    "n": "Columns of the output.",
    "k": "Terms in each sum.",
    "batch": "Problems in one launch.",
    "split_k": "Slices of k.",
    "alpha": "The epilogue's alpha.",
    "beta": "The epilogue's beta.",
    "groups": "The groups of a grouped GEMM.",
    "group_sizes": "Each group's rows, or a distribution such as even or skewed.",
}
_TEST = {
    "name": (TEXT, "Starts each test's id."),
    "op": _INSTANCE["op"],
    "epilogue": _INSTANCE["epilogue"],
    "types": (
        list_of(list_of({"type": "string"})),
        "Tuples: the dtypes of a, b, acc, each d and out, then the layouts. Default: any.",
    ),
    "sizes": (
        list_of(
            either(
                list_of(TEXT),
                mapping(
                    {
                        key: (list_of(TEXT) if key == "group_sizes" else TEXT, text)
                        for key, text in _AXES.items()
                    }
                ),
            )
        ),
        "Each is m, n and k, or a mapping. Without sizes, cases are derived.",
    ),
    "problems": (list_of(TEXT), "CSV files of sizes."),
    "split": (_INSTANCE["split"][0], "Match only instances with this split-K mode."),
    **{key: (_INSTANCE[key][0], f"Match only instances with this `{key}`.") for key in DETAILS},
    "instances": (list_of(TEXT), "Match only instances whose names match these globs."),
    **{
        key: (list_of(TEXT), f"{text} Crossed with the other lists and with `sizes`.")
        for key, text in _AXES.items()
    },
    "groups": (
        either(list_of(TEXT), _INSTANCE["groups"][0]),
        "Counts of groups. With a layout instead, match only instances with those `groups`.",
    ),
    "group_sizes": (list_of(list_of(TEXT)), _AXES["group_sizes"]),
}
_SUITE = {
    "packs": (list_of(TEXT), "Packs to take instances from."),
    "plugins": (list_of(TEXT), "Plugins to take instances from."),
    "tests": (list_of(mapping(_TEST)), "Several tests, which share the keys at the top."),
    **_TEST,
}

_FAILURE = {
    "name": (list_of(TEXT), "Instances' names, or globs."),
    "pack": (TEXT, "A pack's name, or a glob."),
    "target": (list_of(_INSTANCE["target"][0]), "Targets, or globs."),
    "verdict": (list_of({"enum": list(known.FAILURES)}), "Default: any failure."),
    "reason": (TEXT, "Why it fails."),
    "expires": (
        {"type": "string", "pattern": r"^\d{4}-\d\d-\d\d$"},
        "The last day on which the entry holds.",
    ),
}
_KNOWN = {
    "failures": (
        list_of(mapping(_FAILURE, "name", "reason", "expires")),
        "The instances that are expected to fail.",
    )
}

#: A suite shares some keys with a pack, but has no matrix variables.
SCHEMAS = {
    "pack": _file("Muster pack", reader.VERSION, _PACK, "instances") | {"definitions": _DEFINITIONS},
    "suite": _file("Muster suite", suites.VERSION, _SUITE) | {"definitions": {"variable": {"not": {}}}},
    "known": _file("Muster known failures", known.VERSION, _KNOWN),
}
