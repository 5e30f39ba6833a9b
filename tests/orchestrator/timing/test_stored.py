"""Stored bench runs: reading them, comparing them, and selecting from them."""

import json
import shutil
import subprocess

import pytest

from muster import Device, Manifest, MusterError, Problem
from muster.calling.selection_file import read_selection
from muster.packs.records import record
from muster_sweep.timing import results, text
from muster_sweep.timing.bench_file import BenchWriter, EndLine, StartLine, open_bench
from muster_sweep.timing.comparing import compare
from muster_sweep.timing.results import BenchInstance, Ranking, RankingEntry
from muster_sweep.verdicts import Verdict
from support.commands import KERNELS, gemm, kernel, muster, write_pack

#: A run as the first release writes it. Every later release must read it.
VERSION_1 = """\
{"type":"start","version":1,"muster":"0.1.0","started":"2026-12-25T15:00:00+0000","level":"default",\
"targets":[],"devices":[{"backend":"cuda","index":0,"name":"H100","target":"sm_90","sm_count":132,"memory":1}]}
{"type":"instance","record":{"name":"x","id":"1","pack":"p","target":"sm_90"},"plugins":[],"packs":["/p.yaml"]}
{"type":"ranking","device":"cuda:0","signature":"gemm","given":{"m":8,"n":8,"k":8,"alpha":"1+2j"},"flops":1024,\
"bytes":768,"entries":[{"name":"x","pack":"p","id":"1","verdict":"passed","split_k":2,\
"samples":[1e-6,2e-6,3e-6,4e-6,9e-6],"is_final":true,"method":"graph"}]}
{"type":"end","seconds":1.5,"notes":[],"errors":[]}
"""


def opened(folder, content):
    (folder / "bench.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return open_bench(folder)


def test_version_1_is_read(tmp_path):
    run = opened(tmp_path, VERSION_1)
    (row,) = results.rows(run)
    assert (run.exit_status, run.rankings[0].problem) == (0, Problem(8, 8, 8, alpha=1 + 2j))
    assert (row["name"], row["split_k"], row["seconds"], row["spread"]) == (
        "x",
        2,
        3e-6,
        pytest.approx(2 / 3),
    )


def test_a_killed_run_keeps_its_whole_lines_and_fails(tmp_path):
    run = opened(tmp_path, VERSION_1[:-20])
    assert (len(run.rankings), run.exit_status) == (1, 1)
    assert "error: the run did not finish" in text.as_text(run)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":2', ":1: its format is version 2"),
        ('"m":8', '"m":0', ":3: m = 0 is not a size"),
        ('"m":8', '"mm":8', ":3: "),
        ("1e-6", "0", ":3: "),
        ('"1+2j"', '"one"', ":3: 'one' is not a finite number"),
        ('"record":{"name":"x"', '"record":{"name":"y"', ":3: no earlier line describes the instance p/x"),
        ('"id":"1","pack":"p","target"', '"target"', ":2: an instance's record needs"),
        ('{"type":"end"', "junk", ":4: "),
        (VERSION_1, "", " is empty"),
    ],
)
def test_a_damaged_run_is_refused_with_its_line(tmp_path, old, new, message):
    with pytest.raises(MusterError, match=f"bench.jsonl{message}"):
        opened(tmp_path, VERSION_1.replace(old, new))


def timed(name, *microseconds, **keys):
    keys = {"pack": "test", "id": name, "verdict": Verdict.passed, "is_final": True} | keys
    return RankingEntry(name=name, samples=tuple(value * 1e-6 for value in microseconds), **keys)


def stored(folder, *entries, members=None, model="GPU", m=8, backend="cuda"):
    device = Device(backend, 0, model, "host", 4, 1)
    folder = folder / f"run-{len(list(folder.glob('run-*')))}"
    writer = BenchWriter(folder, StartLine(muster="0", started="", level="default", devices=(device,)))
    named = ({"pack": entry.pack, "name": entry.name, "id": entry.id, "target": "host"} for entry in entries)
    writer.add(members or [BenchInstance(record=keys) for keys in named])
    given = {"m": m, "n": 8, "k": 8}
    ranking = Ranking(
        device=str(device), signature="gemm", given=given, flops=1, bytes=1, entries=results.ranked(entries)
    )
    writer.add([ranking, EndLine(seconds=1)])
    return open_bench(folder)


STEADY = (99, 100, 100, 100, 101)


@pytest.mark.parametrize(
    ("new", "threshold", "kinds", "status"),
    [
        (timed("x", *STEADY), 0, [], 0),
        (timed("x", 110, 110, 110), 0.05, ["slower"], 1),
        (timed("x", 110, 110, 110), 0.2, [], 0),
        (timed("x", 101, 101, 101), 0, [], 0),
        (timed("x", 80, 80, 80), 0.05, ["faster"], 0),
        (timed("x", 100, 140, 150, 160, 170), 0.05, [], 0),
        (timed("x", 120, 120, 120, 120, 900), 0.05, ["slower"], 1),
        (timed("x", 112, 112, 112, is_final=False), 0.05, [], 0),
        (timed("x", 300, is_final=False), 0.05, ["slower"], 1),
        (timed("x", verdict=Verdict.wrong), 0.05, ["failed"], 1),
        (timed("y", *STEADY), 0.05, ["removed", "added"], 5),
    ],
)
def test_a_change_counts_only_beyond_its_noise_and_the_threshold(tmp_path, new, threshold, kinds, status):
    comparison = compare(stored(tmp_path, timed("x", *STEADY)), stored(tmp_path, new), threshold)
    assert ([change.kind for change in comparison.changes], comparison.exit_status) == (kinds, status)


def test_a_device_that_was_itself_slower_or_disturbed_is_not_blamed_on_a_kernel(tmp_path):
    def kinds(old, new, **keys):
        return [
            change.kind
            for change in compare(stored(tmp_path, *old, **keys), stored(tmp_path, *new, **keys)).changes
        ]

    assert kinds([timed("x", *STEADY)], [timed("x", 115)], backend="host") == []
    assert kinds([timed("x", *STEADY)], [timed("x", 130)], backend="host") == ["slower"]
    steady = [timed("x", *STEADY, pace=(1, 1))]
    assert kinds(steady, [timed("x", 180, pace=(1.7, 1.8))], backend="host") == []
    assert kinds(steady, [timed("x", 180, pace=(1, 1.1))], backend="host") == ["slower"]
    cool, hot = ([timed("x", time), timed("blas", time, role="baseline")] for time in (100, 120))
    assert kinds(cool, hot) == [] and kinds(cool, [hot[0], cool[1]]) == ["slower"]
    old, loser = [timed("x", *STEADY), timed("y", 500, is_final=False)], timed("y", 800, is_final=False)
    assert kinds(old, [timed("x", *STEADY), loser]) == ["slower"]
    assert kinds(old, [timed("x", 100, 150, 200, 250, 300), loser]) == []


def test_a_comparison_takes_each_best_split_k_and_says_what_else_changed(tmp_path):
    wrong = {"verdict": Verdict.wrong}
    old = stored(
        tmp_path,
        *(timed("x", 100), timed("x", 50, split_k=2), timed("y", 100), timed("mended", **wrong)),
        *(timed("still_wrong", **wrong), timed("blas", 100, role="baseline")),
    )
    new = stored(
        tmp_path,
        *(timed("x", 100, id="other"), timed("y", 100), timed("y", split_k=2, **wrong), timed("mended", 9)),
        *(timed("still_wrong", **wrong), timed("blas", 150, role="baseline")),
        model="another GPU",
    )
    comparison = compare(old, new)
    assert [(c.kind, c.instance) for c in comparison.changes] == [
        *(("failed", "test/y"), ("slower", "test/x"), ("fixed", "test/mended"))
    ]
    shown = text.comparison_text(comparison)
    for words in (
        "+100.0%",
        "binary or contract changed; split_k went from 2 to 1",
        "different devices",
        "+50.0%",
    ):
        assert words in shown


def test_the_table_keeps_failures_and_the_baseline_past_its_limit_and_spells_out_controls(tmp_path):
    entries = [timed(f"fast_{place}", 10 + place) for place in range(5)]
    entries += [timed("blas", 99, role="baseline"), timed("bad\x1b[2J", verdict=Verdict.wrong, reason="\x07")]
    shown = text.as_text(stored(tmp_path, *entries), 2)
    assert "fast_1" in shown and "fast_2" not in shown and "and 3 slower" in shown
    assert "blas" in shown and r"bad\x1b[2J" in shown and "\x07" not in shown


@pytest.mark.slow
def test_a_changed_binary_invalidates_its_winners_and_the_next_best_is_selected(tmp_path):
    subprocess.run(["c++", "-O2", "-shared", "-fPIC", KERNELS, "-o", tmp_path / "fast.so"], check=True)
    shutil.copy(tmp_path / "fast.so", tmp_path / "slow.so")
    names, output = ("fast", "slow"), tmp_path / "selection.json"
    entries = (
        gemm(n, launch=[kernel(module=f"{n}.so")], tile=[len(n), 1, i + 1]) for i, n in enumerate(names)
    )
    manifest = Manifest.load([pack := write_pack(tmp_path, *entries)])
    members = [BenchInstance(record=record(instance), packs=(str(pack),)) for instance in manifest]
    timings = [timed(name, 10 + place, id=manifest.get(name).id) for place, name in enumerate(names)]
    folders = [stored(tmp_path, *timings, members=members, m=m).folder for m in (8, 16)]

    assert muster("select", *folders, cwd=tmp_path).returncode == 0
    assert [(w.m, w.id) for w in read_selection(output).winners] == [(8, timings[0].id), (16, timings[0].id)]
    assert json.loads(output.read_text())["packs"] == [pack.name]
    assert muster("select", "--check", output).returncode == 0

    with (tmp_path / "fast.so").open("ab") as file:
        file.write(b"\0")
    result = muster("select", "--check", output)
    assert result.returncode == 1
    assert "test/fast at m=8 n=8 k=8 is invalid: its binary or contract has changed" in result.stdout
    result = muster("select", *folders, "-o", output)
    assert "test/fast is passed over: its binary or contract has changed" in result.stderr
    assert [winner.name for winner in read_selection(output).winners] == ["slow", "slow"]

    before = pack.read_text()
    assert (muster("select", *folders, "-o", pack).returncode, pack.read_text()) == (2, before)
    pack.unlink()
    assert muster("select", *folders, "-o", output).returncode == 5
    assert len(read_selection(output).winners) == 2
