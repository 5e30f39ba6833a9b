"""The keys `quantized`, `packing`, `zero_padded`, `sparse`, `broadcast`, `buffers` and `prepare`."""

import json

import jsonschema
import pytest
import yaml

import muster
from muster.cli.main import main
from support.commands import QUANTIZED, gemm, kernel, printed

SCALED = {"scale": "f16:row", "block": [32, 1]}
SHUFFLED = "(k1 k2:4) (n1 n2:16) -> n1 k1 n2 k2"


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        *(
            ({"quantized": {"b": SCALED | {"block": block}}}, {"quantized": {"b": SCALED}})
            for block in ("32x1", "32 × 1", "32, 1", ["32", "1"], (32, 1))
        ),
        ({"quantized": {"B": {"Scale": "Half:RowMajor", "BLOCK": [32, 1]}}}, {"quantized": {"b": SCALED}}),
        ({"quantized": {"a": None, "b": SCALED | {"zero": 0}}}, {"quantized": {"b": SCALED}}),
        ({"packing": {"b": "(k1, k2=4)(n1 n2 : 16) → n1 k1 (n2 k2)"}}, {"packing": {"b": SHUFFLED}}),
        ({"sparse": {"A": "2 : 4"}}, {"sparse": {"a": "2:4"}}),
        ({"broadcast": "B, a"}, {"broadcast": ["a", "b"]}),
        ({"quantized": {}, "packing": {}, "sparse": {}, "broadcast": [], "buffers": {}, "prepare": []}, {}),
    ],
)
def test_other_spellings_give_the_same_instance(typed, plain):
    assert muster.define(**gemm(**typed)).id == muster.define(**gemm(**plain)).id


def test_each_key_changes_the_id():
    packed, prepared = {"packing": {"b": SHUFFLED}}, {"buffers": {"x": "k"}, "prepare": [kernel()]}
    variants = [
        {},
        *({"quantized": {"b": SCALED | own}} for own in ({}, {"block": ["k", 1]}, {"zero": 8})),
        packed,
        packed | {"zero_padded": ["b"]},
        {"sparse": {"a": "2:4"}},
        {"broadcast": ["b"]},
        prepared,
        prepared | {"buffers": {"x": "2 * k"}},
        prepared | {"prepare": [kernel("logs")]},
    ]
    assert len({muster.define(**gemm(**keys)).id for keys in variants}) == len(variants)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"quantised": {"b": SCALED}}, "did you mean 'quantized'"),
        ({"quantized": SCALED}, "which factor"),
        ({"quantized": {"b": {"scales": "f16:row"}}}, "did you mean 'scale'"),
        ({"quantized": {"b": {"scale": "f16:row"}}}, r"'block' is missing.*block: \[1, 128\]"),
        ({"quantized": {"b": SCALED | {"block": 128}}}, r"expected two sizes.*block: \[1, 128\]"),
        ({"quantized": {"b": SCALED | {"block": [-1, 1]}}}, r"block: \[k, 1\]"),
        ({"quantized": {"b": SCALED | {"block": [1, "k"]}}}, "b is k x n, so k is in the wrong place"),
        ({"quantized": {"b": SCALED | {"scale": "f16"}}}, "has no layout"),
        ({"quantized": {"b": SCALED | {"scale": "f16:per_col"}}}, "say with `block`"),
        ({"quantized": {"b": SCALED | {"zero": 7.5}}}, "write a whole number"),
        ({"quantized": {"out": SCALED}}, "unknown factor 'out'"),
        ({"b": "u4:col", "quantized": {"b": {"zero": 16}}}, "outside the range of u4"),
        ({"b": "e8m0:col"}, "only for scales"),
        ({"a": "i8:row", "b": "i8:col", "acc": "i32", "quantized": {"b": SCALED}}, "acc"),
        ({"packing": {"b": "(k1 k2:4) n"}}, "has no ->.*as in `"),
        ({"packing": {"b": "k1 k2:4 n -> k1 n k2"}}, "one term for the rows"),
        ({"packing": {"b": "(k1 k2) n -> k1 n k2"}}, "exactly one factor must have no size"),
        ({"packing": {"b": "(k1 k2:4) n -> k1 n"}}, "lacks k2"),
        ({"packing": {"b": "(k1 k2:4) n -> k1 n k3"}}, "has 'k3'"),
        (
            {"packing": {"b": "(n1 n2:16) (k1 k2:4) -> n1 k1 n2 k2"}},
            "b is k x n, so the factors of k come first",
        ),
        ({"packing": {"scale_b": SHUFFLED}}, "unknown input 'scale_b'"),
        ({"packing": SHUFFLED}, "which input"),
        ({"packing": {"b": SHUFFLED}, "launch": [kernel(args=["i64 ld_b"])]}, "ld_b"),
        ({"zero_padded": ["b"]}, "no `packing`"),
        ({"sparse": "2:4"}, "which factor"),
        ({"sparse": {"a": "3:4"}}, 'expected "2:4"'),
        ({"b": "u4:col", "sparse": {"b": "2:4"}, "quantized": {"b": {"zero": 8}}}, "cannot be sparse"),
        ({"buffers": {"x": "k"}}, "nothing fills"),
        ({"prepare": [kernel()]}, "nothing to fill"),
        ({"buffers": {"alpha": "k"}, "prepare": [kernel()]}, "the name alpha is taken"),
        ({"buffers": {"x": "kk"}, "prepare": [kernel()]}, "unknown name 'kk'"),
        ({"buffers": {"x": "k"}, "prepare": [kernel(args=["ptr y"])]}, "prepare.*unknown name 'y'"),
    ],
)
def test_a_mistake_is_named(keys, message):
    with pytest.raises(muster.MusterError, match=message):
        muster.define(**gemm(**keys))


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("quantized and not broadcast", ["blockwise"]),
        ("scale_a == 'f32' and block_b == '16x8'", ["blockwise"]),
        ("zero_b == 'u8' and offset_b != '' and block_b == 'kx1'", ["nibbles"]),
        ("packing and zero_padded", ["shuffled"]),
        ("sparse and buffers", ["compressed"]),
    ],
)
def test_where_reads_the_keys(where, names, capsys):
    listed = json.loads(printed(capsys, "list", QUANTIZED, "--where", where, "--format", "json"))
    assert [record["name"] for record in listed] == names


def test_list_and_show_state_the_keys(capsys):
    assert [line.split()[-1] for line in printed(capsys, "list", QUANTIZED).splitlines()] == [
        "MORE",
        "quantized",
        "quantized,broadcast",
        "packing,zero_padded",
        "sparse",
    ]
    for entry in yaml.safe_load(QUANTIZED.read_text())["instances"]:
        shown = yaml.safe_load(printed(capsys, "show", entry["name"], "--pack", QUANTIZED))
        for key in entry.keys() & {"quantized", "packing", "zero_padded", "sparse", "buffers"}:
            assert shown[key] == entry[key]


def test_the_schemas_know_the_keys(capsys):
    pack, suite = (json.loads(printed(capsys, "schema", kind)) for kind in ("pack", "suite"))
    jsonschema.validate(yaml.safe_load(QUANTIZED.read_text()), pack)
    jsonschema.validate({"muster": 1, "quantized": {"b": SCALED}, "sparse": {"a": "2:4"}}, suite)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(QUANTIZED.read_text().replace("offset:", "ofset:")), pack)


def test_a_built_pack_keeps_the_keys_and_lint_reads_prepare(tmp_path, capsys):
    printed(capsys, "build", QUANTIZED, "-o", tmp_path)
    built = tmp_path / "pack.json"
    before, after = ([i.signature for i in muster.Manifest.load([pack])] for pack in (QUANTIZED, built))
    assert before == after
    assert "4 sound" in printed(capsys, "lint", built)
    built.write_text(built.read_text().replace('"compress"', '"compres"'))
    assert main(["lint", str(built)]) == 1
    assert "compres" in capsys.readouterr().out


def test_diff_names_the_part_that_changed(tmp_path, capsys):
    text = QUANTIZED.read_text()
    (tmp_path / "kernels.cpp").write_text(QUANTIZED.with_name("kernels.cpp").read_text())
    (tmp_path / "old.yaml").write_text(text)
    (tmp_path / "new.yaml").write_text(text.replace("[16, 8]", "[16, 4]").replace("n * k // 4", "k // 4 * n"))
    changes = printed(capsys, "diff", tmp_path / "old.yaml", tmp_path / "new.yaml")
    assert "blockwise: quantized.b.block: [16, 8] → [16, 4]" in changes
    assert "compressed: prepare[0].args[3]:" in changes
