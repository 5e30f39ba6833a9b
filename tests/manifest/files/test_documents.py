"""What packs, suites and known-failure files share: YAML and JSON as people save and type them."""

import json

import pytest

from muster import Manifest, MusterError, Problem
from muster.catalogue.suites import read_suite
from muster.files.known import read_known
from muster.model.operations import BUILT_IN
from support.commands import gemm, kernel

SUITE = """\
muster: 1
name: layers
epilogue: add
alpha: [0.001, 2]
types:
  - (f16, i8, f32, f16, f16, row, col, row, row)
sizes:
  - [16, 32, 4096]
"""


@pytest.fixture
def write(tmp_path):
    def to_file(text, name="file.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return to_file


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("muster", "\ufeffmuster"),
        ("\n", "\r\n\r\n"),
        ("0.001", "1e-3"),
        ("[0.001, 2]", "0.001, 2.0"),
        ("[16, 32, 4096]", "16 × 32 × 4096"),
        ("[16, 32, 4096]", "{M: 16, N: 32.0, K: 4_096}"),
        ("\n  - [16, 32, 4096]", " [(16, 32, 4096)]"),
        (
            "(f16, i8, f32, f16, f16, row, col, row, row)",
            "F16; INT8; float; half; fp16; Row; Column; ROW; row",
        ),
        ("name:", "$schema: suite.schema.json\nNAME:"),
    ],
)
def test_a_suite_as_people_type_it_gives_the_same_test(write, old, new):
    (test,) = read_suite(write(SUITE.replace(old, new)), BUILT_IN).tests
    assert str(test) == "layers (f16, i8, f32, f16, f16, row, col, row, row)"
    assert test.problems == (Problem(16, 32, 4096, alpha=0.001), Problem(16, 32, 4096, alpha=2))


@pytest.mark.parametrize("name", ["64_128", "007", "no", "8:52:32"])
def test_a_name_that_looks_like_a_number_is_kept(write, name):
    assert read_suite(write(SUITE.replace("layers", name)), BUILT_IN).name == name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sizes:", "szies:", ":7: szies: unknown key 'szies'; did you mean 'sizes'?"),
        ("sizes:", "alpha: 3\nsizes:", ":7: the key 'alpha' is given twice"),
        ("sizes:", "Alpha: 3\nsizes:", ":7: Alpha: the key 'alpha' is given twice"),
        (
            "[16, 32, 4096]",
            "{m: cdiv(9, 2), n: cdiv(8, 2)}",
            ":8: '2)' was cut off from its expression. Inside",
        ),
        ("[16, 32, 4096]", "[16, 32, 4,096]", ":8: sizes: a size of gemm is m, n, k, not 4 value(s)"),
        ("sizes:", "batch: [1,024]\nsizes:", ":7: batch: '024' looks like the end of a number"),
        ("muster: 1", "```yaml\nmuster: 1", "remove Markdown's ``` lines"),
        ("sizes:\n  - [16, 32, 4096]", "problems: none.csv", "none.csv: No such file"),
    ],
)
def test_a_bad_suite_names_its_line_and_the_cause(write, old, new, message):
    with pytest.raises(MusterError) as error:
        read_suite(write(SUITE.replace(old, new)), BUILT_IN)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '{"muster": 1, "instances": [{"a": ":"},\n{"let": {"x": 1,\n"\\u0078": 2}}]}',
            ":3: the key 'x' is given twice",
        ),
        ('{"muster": 1,\n"instances": [],\n}', "a comma stands before the closing bracket"),
        ('// Ours\n{"muster": 1}', ":1: not valid JSON: JSON has no comments"),
        ('{"muster": 1,\n"instances": [', ":2: not valid JSON: Expecting value, at the end of the file"),
        ('{"muster": 1, "instances": [],\n"Name": "\\ud800"}', ":2: \\ud800 is only half of a character"),
        ('{"muster": 1, "instances": [],\n"Name": "\\u0000"}', ":2: name: text cannot hold the character"),
        (
            json.dumps({"muster": 1, "instances": [gemm(launch=[kernel(args="tensormap ()")])]}),
            "holds no expression",
        ),
    ],
)
def test_bad_json_names_its_line_and_the_cause(write, text, message):
    with pytest.raises(MusterError) as error:
        Manifest.load([write(text, "pack.json")])
    assert message in str(error.value)


def test_json_may_name_its_schema_and_its_entries_know_their_lines(write):
    pack = {"$schema": "pack.schema.json", "muster": 1, "instances": [gemm("\N{ROCKET}\\ud800")]}
    assert [i.name for i in Manifest.load([write(json.dumps(pack), "pack.json")])] == ["\N{ROCKET}\\ud800"]
    entries = [{"name": name, "reason": "] }", "expires": "2030-01-31"} for name in "ab"]
    path = write(json.dumps({"muster": 1, "failures": entries}, indent="\t"), "known.json")
    assert [(entry.name, entry.line) for entry in read_known(path)] == [("a", 4), ("b", 9)]
