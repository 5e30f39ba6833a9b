import json

import pytest

import muster
from muster import Manifest, MusterError, Problem
from muster.model.parameters import runtime_parameters
from muster.packs.records import pack_entry, record
from support.commands import ACME, gemm, kernel, write_pack

EXAMPLE = (ACME / "acme_kernels" / "pack.yaml").read_text()


def load(folder, text, name="pack.yaml"):
    (folder / name).write_bytes(text.encode())
    return list(Manifest.load([folder / name]))


def test_a_matrix_gives_one_instance_for_each_combination_over_the_defaults(tmp_path):
    instances = load(tmp_path, EXAMPLE)
    assert [i.name for i in instances] == [
        f"bias_relu_{end}" for end in ("host", "8x16", "8x32", "16x16", "16x32")
    ]
    expected = {"tile": [8, 32, 1], "ds": ["f32:per_col"], "align": 4, "split": "none", "deterministic": True}
    assert record(instances[2]).items() >= (expected | {"scalars": "f32", "target": "sm_90"}).items()
    with pytest.raises(AttributeError):
        instances[0].name = "other"


def test_matrix_values_may_go_together_and_be_excluded(tmp_path):
    matrix = {"types": [{"dt": "f16", "to": "f16"}, {"dt": "i8", "to": "f32"}], "tm": [16, 32]}
    entry = gemm("g_{dt}_{tm}", a="{dt}:row", out="{to}:row", tile="tm, 2 * tm, 8", matrix=matrix)
    instances = Manifest.load([write_pack(tmp_path, entry | {"exclude": ["dt == 'i8' and tm == 16"]})])
    found = [(i.name, str(i.signature.out), i.tile) for i in instances]
    assert found == [
        ("g_f16_16", "f16:row", (16, 32, 8)),
        ("g_f16_32", "f16:row", (32, 64, 8)),
        ("g_i8_32", "f32:row", (32, 64, 8)),
    ]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "---\n" + text.replace("\n  - name", "\n\n  -\n  - name") + "\n---\n",
        lambda text: text.replace("f32:row", "FP32:RowMajor").replace("  op: gemm", "  Op: GEMM"),
        lambda text: text.replace("sm_90", "SM90").replace("tile: tm, tn, 1", "tile: [tm, tn, 1]"),
    ],
)
def test_a_pack_as_people_type_it_gives_the_same_instances(tmp_path, change):
    assert list(map(record, load(tmp_path, change(EXAMPLE)))) == list(map(record, load(tmp_path, EXAMPLE)))


def test_the_listed_keys_read_back_as_the_same_instances_from_json(tmp_path):
    instances = load(tmp_path, EXAMPLE)
    text = json.dumps(
        {"muster": 1, "name": "acme", "instances": list(map(pack_entry, instances))}, indent="\t"
    )
    assert list(map(record, load(tmp_path, text, "pack.json"))) == list(map(record, instances))


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("muster: 1", "muster: 2\nfuture: 1", 5, "version 1, not 2"),
        ("muster: 1\n", "", 1, "lacks the line `muster: 1`"),
        ("a: f32:row", "a: f33:row", 10, "unknown dtype 'f33'"),
        ("align: 4", "align: 12", 16, "power of two"),
        ("align: 4", "align: 4\n  align: 8", 17, "given twice"),
        ("  acc: f32", "\tacc: f32", 14, "not tabs"),
        ("muster: 1", "muster:\xa01", 6, "no-break spaces"),
        ("align: 4", "algin: 4", 16, "did you mean 'align'"),
        ("+ d0)", "+ d1)", 15, "reads d1, which `ds` does not list"),
        ("relu(alpha * acc + d0)", "add_rleu", 15, "did you mean 'add_relu'"),
        ("i32 k,", "i32 kk,", 24, "unknown name 'kk'"),
        ("i32 k,", "k,", 24, "write a type and an expression"),
        ("    target: host\n", "", 19, "'target' is missing"),
        ("_{tm}x{tn}", "_{tm}", 26, "duplicate instance name 'bias_relu_8'"),
        ("_{tm}x{tn}", "_{tm}x{tk}", 26, "unknown matrix variable 'tk'"),
        ("grid: cdiv(n, tn), cdiv(m, tm)", "grid: [cdiv(n, tn), 1]", 35, "YAML splits at every comma"),
        ("tm: [8, 16]", "tm: [8, 16", 27, "not valid YAML"),
        ("align: 4", "alias: {out: d0}", 16, "of its own dtype, layout and shape"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(tmp_path, old, new, line, cause):
    with pytest.raises(MusterError) as caught:
        load(tmp_path, EXAMPLE.replace(old, new))
    assert str(caught.value).startswith(f"{tmp_path / 'pack.yaml'}:{line}: ")
    assert cause in str(caught.value)


def test_json_errors_name_their_line_too(tmp_path):
    text = json.dumps({"muster": 1, "instances": [gemm(acc="f23")]}, indent=1)
    with pytest.raises(MusterError, match=r"pack.json:11: acc: unknown dtype"):
        load(tmp_path, text, "pack.json")
    with pytest.raises(MusterError, match=r"pack.json:2: the key 'muster' is given twice"):
        load(tmp_path, '{"muster": 1,\n"muster": 1}', "pack.json")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("[" * 100 + "]" * 100, "pack.yaml"),
        ("[" * 100_000, "pack.json"),
        (
            "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(30)),
            "pack.yaml",
        ),
        (
            EXAMPLE.replace(
                "tm: [8, 16]", ", ".join(f"{v}: {list(range(50))}" for v in ("tm", "x", "y", "z"))
            ),
            "pack.yaml",
        ),
    ],
    ids=["yaml nesting", "json nesting", "aliases", "matrix"],
)
def test_input_past_a_limit_is_refused(tmp_path, text, name):
    with pytest.raises(MusterError, match="past the limit"):
        load(tmp_path, text, name)


def test_the_id_follows_the_contract_and_the_bytes_but_not_the_name_or_place(tmp_path):
    def identify(folder, content, **keys):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "k.so").write_bytes(content)
        (instance,) = Manifest.load(
            [write_pack(tmp_path / folder, gemm(launch=[kernel(module="k.so")], **keys))]
        )
        return instance.id

    first = identify("first", b"1")
    assert identify("renamed", b"1", name="other", let={"unused": 1}) == first
    assert len({first, identify("rebuilt", b"2"), identify("narrowed", b"1", requires=["k > 1"])}) == 3


def test_ids_never_change_since_users_store_them(tmp_path):
    (tmp_path / "k.so").write_bytes(b"code")
    plain = gemm("plain", launch=[kernel(module="k.so")])
    spelt_out = {"epilogue": "identity", "split": "none", "align": 16, "numerics": {"flush": False}}
    steps = [
        kernel(module="k.so", grid="blocks", block=[32, 4], shared=64, cluster=2, when="k > 1"),
        {"library": "k.so", "symbol": "run", "supports": "can", "args": ["ptr stream"]},
        {"instance": "plain", "with": {"k": 1, "a": "workspace"}},
    ]
    full = {"tile": [8, 8, 4], "stages": 2, "requires": "m > 1", "align": {"a": 32}, "split": "atomic"}
    full |= {"let": {"blocks": "cdiv(m, 8)"}, "workspace": 64, "zeroed": "out", "launch": steps}
    full |= {"numerics": {"partial": "f16", "function_error": 1e-5}, "scalars": "f16", "deterministic": True}
    manifest = Manifest.load(
        [write_pack(tmp_path, plain, plain | spelt_out | {"name": "same"}, gemm("full", **full))]
    )
    assert [instance.id for instance in manifest] == ["72ad23a5826b22adee8915f0"] * 2 + [
        "feb0f954266a000dc71e4071"
    ]


def test_every_field_of_the_contract_counts_in_the_id():
    library = {"library": "k.so", "symbol": "run"}
    base = muster.define(**gemm(launch=[kernel(), library]))
    keys = {
        "target": "sm_90",
        "a": "f16:row",
        "b": "f32:row",
        "ds": "f32:row",
        "out": "f32:col",
        "acc": "f64",
    }
    keys |= {"epilogue": "-acc", "tile": 8, "stages": 0, "requires": "m > 1", "align": 4, "scalars": "f16"}
    keys |= {"split": "workspace", "workspace": 1, "zeroed": "out", "deterministic": False, "empty": "k"}
    numerics = {"partial": "f16", "acc_bits": 9, "epilogue_dtype": "f64", "function_error": 0}
    numerics |= {"rounding": "toward_zero", "overflow": "saturate", "flush": True}
    numerics |= {"operand_dtype": "f16", "sum_dtype": "f16", "finite_only": True}
    steps = {"symbol": "other", "args": [], "grid": 2, "block": 2, "shared": 4, "cluster": 1, "when": "m"}
    steps |= {"cooperative": True, "module": __file__}
    calls = {"symbol": "other", "args": "i32 m", "supports": "f", "workspace_size": "f", "when": "m"}
    calls |= {"returns": "void"}
    changes = [{key: value} for key, value in keys.items()]
    changes += [{"numerics": {key: value}} for key, value in numerics.items()]
    changes += [{"launch": [kernel(**{key: value}), library]} for key, value in steps.items()]
    changes += [{"launch": [kernel(), library | {key: value}]} for key, value in calls.items()]
    changes += [{"let": {"m": "m + 1"}}, {"let": {"m": "x", "x": 2}}, {"let": {"m": "x", "x": 3}}]
    changes += [{"ds": "f32:row", "alias": {"out": "d0"}}]
    scaled = {"scale": "f32:row", "block": [1, 8]}
    parts = [
        {},
        {"block": [1, "k"]},
        {"scale": "f32:col"},
        {"zero": 2},
        {"zero": "f32:row"},
        {"offset": "f32:row"},
    ]
    changes += [{"quantized": {"a": scaled | part}} for part in parts] + [{"quantized": {"b": scaled}}]
    changes += [{"packing": {"a": f"(r s:4) c -> {order}"}} for order in ("r c s", "c r s")]
    changes += [changes[-1] | {"zero_padded": "a"}, {"sparse": {"a": "2:4"}}, {"broadcast": "b"}]
    layouts = ["masked", "contiguous", {"layout": "contiguous", "align": 8}, {"layout": "routed", "top_k": 2}]
    changes += [{"groups": layout} for layout in layouts]
    changes += [{"gate": gate, "epilogue": "acc0 * acc1"} for gate in ("halves", "interleaved")]
    outputs = [{}, {"type": "f32:per_col"}, {"value": "-result"}, {"reduction": "max"}]
    changes += [{"outputs": {"more": {"type": "f32:per_row"} | output}} for output in outputs]
    changes += [changes[-1] | {"out": None, "launch": [library]}, changes[-1] | {"zeroed": "more"}]
    reduce = {"op": "reduce", "b": None, "launch": [library]}
    changes += [reduce | {"reduction": reduction} for reduction in ("sum", "max")]
    prepared = {"buffers": {"own": "size"}, "let": {"size": 4}, "prepare": [library]}
    others = [{}, {"let": {"size": 8}}, {"prepare": [kernel()]}, {"align": {"own": 4}}]
    others += [{"prepare": [library, kernel()], "launch": [library]}]
    changes += [prepared | other for other in others]
    ids = {muster.define(**gemm(launch=[kernel(), library]) | change).id for change in changes}
    assert len(ids | {base.id}) == len(changes) + 1
    # A new field must join the lists above, and the id.
    assert len(base.__struct_fields__) == 21 and len(base.signature.__struct_fields__) == 17
    assert set(numerics) == set(base.numerics.__struct_fields__)
    assert [len(step.__struct_fields__) for step in base.launch] == [len(steps), len(calls) + 1]


def test_the_order_of_a_matrix_and_quotes_on_its_numbers_change_no_id(tmp_path):
    def ids(matrix):
        entry = gemm("g{i}{j}", matrix=matrix, requires="m > i + j", exclude="i + j == 3")
        return {i.name: i.id for i in Manifest.load([write_pack(tmp_path, entry)])}

    assert ids({"i": [1, 2], "j": [2, 4]}) == ids({"j": ["2", "4"], "i": [1, 2]})


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (Problem(8, 8, 16), None),
        (Problem(8, 8, 12), "requires ld_a % 8 == 0"),
        (Problem(k=12), "requires ld_a % 8 == 0"),
        (Problem(m=3), None),
        (Problem(2**31, 8, 8), "m = 2147483648 does not fit i32"),
        (Problem(8, 8, 8, batch=2), "does not take batch as an argument"),
        (Problem(8, 8, 8, alpha=2), None),
    ],
)
def test_support_is_decided_from_the_contract_alone(problem, reason):
    assert muster.why_unsupported(muster.define(**gemm(requires=["ld_a % 8 == 0"])), problem) == reason


def test_a_callee_passes_on_only_what_every_step_takes_as_an_argument(tmp_path):
    args = ["ptr a", "ptr out", "i64 ld_a", "i64 ld_out", "i32 batch", "f32 alpha", "f32 beta"]
    callee = gemm("sum", op="reduce", b=None, launch=[kernel(args=args)])
    steps = [
        kernel(args=["ptr a", "ptr b", "ptr workspace"]),
        {"instance": "sum", "with": {"a": "workspace"}},
    ]
    manifest = Manifest.load([write_pack(tmp_path, callee, gemm(epilogue="alpha * acc", launch=steps))])
    assert runtime_parameters(manifest.get("gemm")) & {"ld_a", "ld_out", "batch", "alpha", "beta"} == {
        "ld_out",
        "alpha",
    }


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"instance": "gemm"}, "launches itself"),
        ({"instance": "othre"}, "did you mean 'other'"),
        ({"instance": "other", "with": {"kk": 1}}, "unknown variable 'kk'"),
    ],
)
def test_a_bad_instance_step_is_refused(tmp_path, step, cause):
    with pytest.raises(MusterError, match=cause):
        Manifest.load([write_pack(tmp_path, gemm("other"), gemm(launch=[step]))])
