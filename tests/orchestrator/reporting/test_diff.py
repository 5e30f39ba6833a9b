import json
from pathlib import Path

import pytest

from muster.cli.main import main
from muster_sweep.reporting import commands
from muster_sweep.reporting.diff import sides
from orchestrator.reporting.made_up import HOSTILE, cublas, hostile_results, result, timed, write_bench
from orchestrator.reporting.test_formats import CONTROLS, assert_only_our_markup
from support.commands import gemm, kernel, write_pack

SAVED_LIST = Path(__file__).with_name("list-1.json")


@pytest.fixture
def diff(capsys):
    def run(*arguments):
        status = main(["diff", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, json.loads(out) if out.startswith("{") else out or err

    return run


@pytest.fixture
def sweeps(runs, monkeypatch, tmp_path):
    """Puts made-up runs where `diff` finds them."""
    made = {}
    monkeypatch.setattr(sides, "open_run", made.__getitem__)

    def sweep(*arguments, **fields):
        folder = tmp_path / str(len(made))
        folder.mkdir()
        made[folder] = runs(*arguments, **fields)
        return folder

    return sweep


def checkout(folder, *entries, binary=b"one", name="lib"):
    folder.mkdir()
    (folder / "k.so").write_bytes(b"same")
    (folder / "other.so").write_bytes(binary)
    return write_pack(folder, *entries, name=name)


def entry(name, module="k.so", step=(), **keys):
    return gemm(name, launch=[kernel(name, module=module, **dict(step))], **keys)


def names(report, key):
    return [item["name"] for item in report[key]]


@pytest.fixture
def packs(tmp_path):
    old = [entry("same"), entry("rebuilt", "other.so"), entry("retiled", tile=[8, 8, 8]), entry("before")]
    new = [
        entry("same"),
        entry("rebuilt", "other.so"),
        entry("retiled", tile=[8, 16, 8], step={"shared": 64}),
    ]
    new += [entry("before") | {"name": "after"}, entry("fresh")]
    old += [entry("gone"), entry("last", a="f16:row")]
    return checkout(tmp_path / "old", *old), checkout(tmp_path / "new", *reversed(new), binary=b"two")


def test_packs_in_two_checkouts_differ_only_where_they_do(diff, packs):
    status, report = diff(*packs, "--format", "json")
    assert (status, report["unchanged"], report["regressions"]) == (0, 1, 1)
    assert (names(report, "added"), names(report, "removed")) == (["fresh"], ["gone", "last"])
    assert [(item["old"]["name"], item["name"]) for item in report["renamed"]] == [("before", "after")]
    assert {item["name"]: item["edits"] for item in report["changed"]} == {
        "retiled": [
            {"key": "tile", "old": [8, 8, 8], "new": [8, 16, 8]},
            {"key": "launch[0].shared", "old": 0, "new": 64},
        ],
        "rebuilt": [],
    }
    lost = "gemm a=f16:row b=f32:col out=f32:row acc=f32 epilogue=identity"
    assert report["lost_signatures"] == [{"signature": lost, "targets": ["host"], "remaining": []}]
    status, text = diff(*packs, "--check")
    assert status == 1 and "~ lib/rebuilt: binary\n" in text
    assert text.endswith(
        "REGRESSED: 1 lost signature, 1 added, 2 removed, 1 renamed, 2 changed, 1 unchanged\n"
    )


@pytest.mark.parametrize(
    "saved", [lambda text: text, lambda text: "\ufeff\r\n" + json.dumps(json.loads(text), indent=2)]
)
def test_a_saved_list_stands_for_its_pack(diff, packs, capsys, tmp_path, saved):
    main(["list", "--pack", str(packs[0]), "--format", "json"])
    (tmp_path / "list").write_text(saved(capsys.readouterr().out), encoding="utf-8")
    assert diff(tmp_path / "list", packs[1]) == diff(*packs)
    assert diff(tmp_path / "list", packs[0], "--check") == (0, "No regression: 6 unchanged\n")


def test_a_saved_list_keeps_every_key_of_its_signatures(diff, capsys, tmp_path):
    amax = {"amax": {"type": "f32:scalar", "reduction": "max", "value": "abs(result)"}}
    only_amax = entry("only_amax", step={"args": ["ptr a", "ptr b", "ptr amax"]}, out=None, outputs=amax)
    pack = checkout(tmp_path / "new", entry("sparse", sparse={"a": "2:4"}), only_amax)
    main(["list", "--pack", str(pack), "--format", "json"])
    (tmp_path / "list").write_text(capsys.readouterr().out)
    assert diff(tmp_path / "list", pack, "--check") == (0, "No regression: 2 unchanged\n")


def test_a_list_saved_by_the_first_release_still_matches_its_pack(diff, tmp_path):
    pack = checkout(tmp_path / "new", entry("same", tile=[8, 8, 8], requires=["k % 8 == 0"]))
    assert diff(SAVED_LIST, pack) == (0, "No regression: 1 unchanged\n")


def test_lone_packs_match_whatever_they_are_called_and_missing_binaries_are_noted(diff, tmp_path):
    old = checkout(tmp_path / "old", entry("x"), name="before")
    new = checkout(tmp_path / "new", entry("x", "absent.so"), name="after")
    _, text = diff(old, new)
    assert '~ after/x: launch[0].module: "k.so" → "absent.so"' in text and "do not exist" in text


def test_each_change_of_verdict_has_its_list(diff, sweeps):
    changes = {
        "new_failures": [("passed", "wrong"), ("known", "wrong"), ("no_device", "untested"), (None, "hung")],
        "fixes": [("crashed", "passed"), ("known", "passed")],
        "still_failing": [("wrong", "crashed")],
        "now_known": [("wrong", "known")],
        "no_longer_run": [("passed", "no_device"), ("wrong", "unsupported")],
        "none": [("passed", "passed"), ("known", "known"), ("no_device", "passed"), (None, "no_device")],
    }
    pairs = [pair for group in changes.values() for pair in group]
    old, new = (sweeps(result(str(pair), pair[side]) for pair in pairs if pair[side]) for side in (0, 1))
    status, report = diff(old, new, "--format", "json", "--check")
    assert (status, report["regressions"]) == (1, 6)
    for key in changes.keys() - {"none"}:
        assert [(item["was"], item["verdict"]) for item in report[key]] == changes[key]
    assert "$ muster repro ('passed', 'wrong')" in diff(old, new)[1]


def test_only_what_is_new_is_a_regression(diff, sweeps):
    old = sweeps([result("x", "wrong"), result("y", "wrong")], errors=("a plugin broke",))
    results = [result("renamed", "wrong", id="id-x"), result("y", carried=True)]
    status, text = diff(old, sweeps(results, errors=("a plugin broke",), level="quick"), "--check")
    assert status == 0 and "lib/y: wrong → passed, carried" in text and "differ in their level" in text
    assert diff(old, sweeps(results, errors=("another broke",)), "--check")[0] == 1


def test_a_signature_is_lost_target_by_target(diff, sweeps):
    old = sweeps([result("x"), result("y", target="gfx942")])
    (loss,) = diff(old, sweeps([result("z", target="sm_90a")]), "--format", "json")[1]["lost_signatures"]
    assert (loss["targets"], loss["remaining"]) == (["gfx942"], ["sm_90a"])


def test_hostile_text_stays_text(diff, sweeps):
    old = sweeps([result(text, pack=text) for text in HOSTILE], lambda r: {"epilogue": r.name})
    new = sweeps(hostile_results(), lambda r: {"split": r.name}, errors=tuple(HOSTILE))
    for pair in ((old, new), (new, old)):
        markdown = diff(*pair, "--format", "markdown")[1]
        assert f"known/{HOSTILE[3]}" in assert_only_our_markup(markdown)
        assert not CONTROLS.search(markdown + diff(*pair)[1])


def test_markdown_fits_a_pull_request(diff, sweeps):
    def many(word, verdict, **fields):
        return [result(f"{word}{n}" + "x" * 300, verdict, **fields) for n in range(500)]

    old = sweeps([*many("a", "passed"), *many("b", "wrong"), *many("c", "passed"), *many("d", "passed")])
    new = sweeps(
        [*many("a", "wrong"), *many("b", "passed", id="new"), *many("c", "no_device"), *many("e", "known")]
    )
    markdown = diff(old, new, "--format", "markdown")[1]
    assert len(markdown.encode()) < 65_536 and markdown.startswith("## Muster diff: ❌ 1,000 regressions")
    assert markdown.count(" (500)\n") == markdown.count("\n… and ") == 7


def test_bench_runs_compare_by_their_timings(diff, tmp_path):
    old, new = (
        write_bench(tmp_path / str(time), {(64, 64, 64): [timed("x", time), timed("y", 90), cublas(80)]})
        for time in (100, 120)
    )
    status, report = diff(old, new, "--format", "json", "--check")
    assert (status, report["regressions"], report["changes"][0]["ratio"]) == (1, 1, pytest.approx(1.2))
    assert "| **slower** | `lib/x` |" in diff(old, new, "--format", "markdown")[1]
    assert (
        diff(old, new)[0]
        == diff(new, old, "--check")[0]
        == diff(old, new, "--check", "--threshold", "25%")[0]
        == 0
    )


def test_what_cannot_be_compared_is_refused_with_its_cause(diff, packs, tmp_path, runs):
    bench = write_bench(tmp_path / "bench", {(8, 8, 8): [timed("x", 1)]})
    (item,) = json.loads(SAVED_LIST.read_text())
    files = {
        "is a report": "\n".join(commands.SWEEP_WRITERS["json"](runs([]))),
        "missing required field `id` (item 2)": json.dumps([item, {"name": "x"}]),
        "truncated": json.dumps([item])[:-9],
        "version 2": json.dumps([{"muster": 2}]),
        "two instances called lib/same": json.dumps([item, item]),
    }
    for cause, text in files.items():
        (tmp_path / "side.json").write_text(text)
        status, error = diff(tmp_path / "side.json", packs[0])
        assert status == 2 and cause in error and "side.json" in error
    refusals = {
        f"{bench} is a bench run and {packs[0]} is not": (packs[0], bench),
        "holds no run": (tmp_path, packs[0]),
        "no such file or folder": (bench, tmp_path / "absent"),
        "--threshold is for bench runs": (*packs, "--threshold", "5"),
        "and not html": (*packs, "-o", tmp_path / "diff.html"),
        "is what is being read": (*packs, "-o", packs[1]),
    }
    for cause, arguments in refusals.items():
        status, error = diff(*arguments)
        assert status == 2 and cause in error
