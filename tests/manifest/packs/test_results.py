"""The keys `groups`, `gate`, `outputs` and `reduction`."""

import json

import jsonschema
import pytest
import yaml

import muster
from muster.cli.main import main
from support.commands import GROUPED, gemm, kernel, printed

AMAX = {"type": "f32:scalar", "reduction": "amax"}
GATED = {"gate": "halves", "epilogue": "silu(acc0) * acc1"}
REDUCE = {"op": "reduce", "b": None, "launch": [kernel(args=[])]}


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        ({"groups": "Masked"}, {"groups": {"layout": "masked"}}),
        ({"groups": {"Layout": "routed", "Top-K": "2"}}, {"groups": {"layout": "routed", "top_k": 2}}),
        ({"groups": {"layout": "contiguous", "align": 1}}, {"groups": {"layout": "contiguous"}}),
        (GATED | {"gate": "Halves"}, GATED),
        ({"outputs": {"x": AMAX | {"reduction": "AbsMax", "value": "result"}}}, {"outputs": {"x": AMAX}}),
        ({"outputs": {"x": "f32:per_row"}}, {"outputs": {"x": {"type": "f32:per_row", "reduction": "sum"}}}),
        (REDUCE | {"reduction": "avg"}, REDUCE | {"reduction": "mean"}),
        (REDUCE | {"reduction": "sum"}, REDUCE),
        ({"groups": None, "gate": None, "outputs": {}}, {}),
    ],
)
def test_other_spellings_give_the_same_instance(typed, plain):
    assert muster.define(**gemm(**typed)).id == muster.define(**gemm(**plain)).id


def test_each_key_changes_the_id():
    variants = [
        {},
        *(
            {"groups": {"layout": "routed"} | own}
            for own in ({}, {"top_k": 2}, {"align": 2}, {"layout": "masked"})
        ),
        GATED,
        GATED | {"gate": "interleaved"},
        *({"outputs": {"x": AMAX | own}} for own in ({}, {"value": "acc * 2"}, {"reduction": "max"})),
        {"outputs": {"y": AMAX}},
        REDUCE,
        REDUCE | {"reduction": "max"},
    ]
    assert len({muster.define(**gemm(**keys)).id for keys in variants}) == len(variants)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": 8}, "write a layout"),
        ({"groups": {"layout": "maksed"}}, "did you mean 'masked'"),
        ({"groups": {"layout": "routed", "topk": 2}}, "did you mean 'top_k'"),
        ({"groups": {"layout": "contiguous", "top_k": 2}}, "only routed rows"),
        ({"groups": {"layout": "masked", "align": 8}}, "under `requires`"),
        ({"groups": "masked", "launch": [kernel(args=["i32 batch"])]}, "write `groups`"),
        ({"launch": [kernel(args=["ptr group_sizes"])]}, "has no `groups`"),
        (REDUCE | {"groups": "masked"}, "only a gemm"),
        ({"gate": "halves"}, "reads acc0 and acc1"),
        (GATED | {"gate": "swiglu"}, "halves, interleaved"),
        ({"epilogue": "acc0 * acc1"}, "only a `gate` gives it"),
        ({"out": None}, "'out' is missing"),
        ({"outputs": {"alpha": AMAX}}, "name alpha is taken"),
        ({"outputs": {"x": {"reduction": "max"}}}, "'type' is missing"),
        ({"outputs": {"x": AMAX | {"value": "abs(out)"}}}, "choose from acc, alpha, beta, result"),
        ({"outputs": {"x": AMAX | {"type": "f32:row"}}}, "a matrix combines no values"),
        ({"outputs": {"x": AMAX | {"reduction": "argmax"}}}, "an index is an i32"),
        ({"outputs": {"x": AMAX}, "zeroed": ["y"]}, "out, workspace, x"),
        ({"epilogue": "result * 2"}, "result"),
        ({"reduction": "max"}, "goes under `outputs`"),
        (REDUCE | {"reduction": "median"}, "unknown reduction 'median'"),
        (
            REDUCE | {"reduction": "argmax", "out": "i32:row", "epilogue": "2 * acc"},
            "an index has no epilogue",
        ),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(muster.MusterError, match=message):
        muster.define(**gemm(**keys))


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("groups != '' and gate == ''", ["contiguous", "masked"]),
        ("groups == 'routed' and gate == 'interleaved'", ["routed"]),
        ("outputs", ["statistics"]),
        ("reduction == 'min'", ["least"]),
    ],
)
def test_where_reads_the_keys(where, names, capsys):
    listed = json.loads(printed(capsys, "list", GROUPED, "--where", where, "--format", "json"))
    assert [record["name"] for record in listed] == names


@pytest.mark.parametrize("sizes", ["3+0+5", "3,0,5", "3 0 5"])
def test_list_says_which_instances_take_some_group_sizes(sizes, capsys):
    options = ["--group-sizes", sizes, "--n", 4, "--k", 4, "--format", "json"]
    reasons = {own["name"]: own["reason"] for own in json.loads(printed(capsys, "list", GROUPED, *options))}
    assert reasons == {
        "contiguous": None,
        "masked": None,
        "routed": "with m = 5, group sizes add up to 10, and none passes 5",
        "statistics": "it has no groups",
        "least": "it has no groups",
    }


def test_show_and_the_schemas_know_the_keys(capsys):
    pack = yaml.safe_load(GROUPED.read_text())
    for entry in pack["instances"]:
        shown = yaml.safe_load(printed(capsys, "show", entry["name"], "--pack", GROUPED))
        assert all(shown[key] == entry[key] for key in entry.keys() & {"groups", "gate", "reduction"})
        assert list(shown.get("outputs", ())) == list(entry.get("outputs", ()))
    jsonschema.validate(pack, json.loads(printed(capsys, "schema", "pack")))
    suite = {"muster": 1, "groups": {"layout": "masked"}, "sizes": [{"n": 8, "k": 8, "group_sizes": [3, 0]}]}
    jsonschema.validate(suite, json.loads(printed(capsys, "schema", "suite")))


def test_a_built_pack_keeps_the_keys(tmp_path, capsys):
    printed(capsys, "build", GROUPED, "-o", tmp_path)
    built = tmp_path / "pack.json"
    before, after = ([(i.signature, i.zeroed) for i in muster.Manifest.load([p])] for p in (GROUPED, built))
    assert before == after
    assert main(["lint", str(built)]) == 0
