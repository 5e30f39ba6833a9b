"""A key is declared once. These tests add some to a copy of the package, and change nothing else in it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

import muster
from muster import Manifest
from muster.model.keys import Form
from muster.packs import forms
from support.commands import gemm, write_pack

#: For each new key: its file, the line that it follows, and its declaration.
NEW_KEYS = [
    ("instance.py", '    pack: str = ""\n', 'tidy: Annotated[bool, Key(Form.boolean, "Tidy.")] = False'),
    (
        "instance.py",
        '    pack: str = ""\n',
        'spare: Annotated[str, Key(Form.expression, "Spare.", group="conditions")] = "0"',
    ),
    (
        "signature.py",
        'default="identity"),\n    ]\n',
        'fold: Annotated[str | None, Key(Form.choice, "Fold.", choices=("halves",))] = None',
    ),
    (
        "numerics.py",
        'may become zero.")] = False\n',
        'last: Annotated[DType | None, Key(Form.dtype, "Last.", default=lambda g: g.epilogue_dtype)] = None',
    ),
    (
        "steps.py",
        'that returns bytes.")\n    ] = None\n',
        'style: Annotated[str, Key(Form.choice, "Style.", choices=("int", "void"))] = "int"',
    ),
    (
        "steps.py",
        'that returns bytes.")\n    ] = None\n',
        'greet: Annotated[str | None, Key(Form.symbol, "Greet.")] = None',
    ),
]
CALL = {"library": "l.so", "symbol": "run", "supports": "can"}
PLAIN = {"launch": CALL, "let": {"gap": 4}, "numerics": {"epilogue_dtype": "f16"}}
VARIANTS = {
    "plain": {},
    "tidy": {"Tidy": "yes"},
    "spare": {"spare": "gap * m"},
    "spare_with_another_let": {"spare": "gap * m", "let": {"gap": 8}},
    "fold": {"fold": "halves"},
    "last": {"numerics": {"epilogue_dtype": "f16", "last": "BF16"}},
    "style": {"launch": CALL | {"style": "void"}},
    "greet": {"launch": CALL | {"greet": "init_{i}"}},
}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs the command line of a Muster that has the new keys."""
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(Path(muster.__file__).parent, folder / "muster")
    for name, after, declaration in NEW_KEYS:
        text = (file := folder / "muster" / "model" / name).read_text()
        assert text.count(after) == 1
        file.write_text(text.replace(after, f"{after}    {declaration}\n"))
    environment = os.environ | {"MUSTER_CACHE_DIR": str(folder / "cache")}

    def run(*arguments):
        command = [sys.executable, "-m", "muster", *map(str, arguments)]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    return run


def entry(name, **keys):
    return gemm(name + "_{i}", matrix={"i": [0, 1, 2]}, **PLAIN | keys)


def test_a_new_key_is_read_cached_recorded_and_hashed(extended, tmp_path):
    path = write_pack(tmp_path, *(entry(name, **keys) for name, keys in VARIANTS.items()))
    cold, warm = (extended("list", "--format", "json", "--pack", path) for _ in range(2))
    assert (cold.stderr, cold.stdout) == ("", warm.stdout)
    records = {record["name"].removesuffix("_1"): record for record in json.loads(warm.stdout)[1::3]}

    def new_values(record):
        own, step = [record[key] for key in ("tidy", "spare", "fold")], record["launch"][0]
        return [*own, record["numerics"]["last"], step["style"], step["greet"], step["supports"]]

    defaults = [False, 0, None, "f16", "int", None, "can"]
    assert new_values(records["plain"]) == defaults
    given = {"tidy": True, "spare": "gap * m", "fold": "halves", "last": "bf16", "style": "void"}
    for place, (name, value) in enumerate((given | {"greet": "init_1"}).items()):
        assert new_values(records[name]) == [*defaults[:place], value, *defaults[place + 1 :]]
    assert len({record["id"] for record in records.values()}) == len(VARIANTS)
    assert records["plain"]["id"] == Manifest.load(write_pack(tmp_path, entry("plain"))).get("plain_1").id


def test_a_new_key_is_checked_and_is_in_the_schema(extended, tmp_path):
    validator = jsonschema.Draft7Validator(json.loads(extended("schema", "pack").stdout))
    good = entry("g", tidy=True, fold="halves", numerics={"last": "f16"}, launch=CALL | {"style": "void"})
    bad = good | {"launch": CALL | {"style": "vod"}}
    assert validator.is_valid({"muster": 1, "instances": [good]})
    assert not validator.is_valid({"muster": 1, "instances": [bad]})
    refusal = extended("list", "--pack", write_pack(tmp_path, bad)).stderr
    assert "style: unknown style 'vod'; did you mean 'void'?" in refusal


def test_every_form_has_a_syntax():
    assert forms._SYNTAX.keys() == set(Form)


@pytest.mark.parametrize(
    ("numerics", "stored"),
    [
        ({"epilogue_dtype": "f16"}, "8215825d56a8a85618038489"),
        ({"epilogue_dtype": "f16", "function_error": 2.0**-20}, "11fa2ada8e7763be051143d3"),
        ({"partial": "bf16", "flush": True, "acc_bits": 13}, "20bc671b5ed2f4cab88e0ac6"),
    ],
)
def test_a_default_that_follows_from_another_key_is_hashed_as_in_stored_ids(numerics, stored):
    types = {"a": "f16:row", "b": "f16:col", "out": "f16:row", "acc": "f32"}
    launch = {"instance": "other", "with": {"n": 1, "k": 2}}
    instance = muster.define(name="g", op="gemm", target="host", **types, numerics=numerics, launch=launch)
    assert instance.id == stored
