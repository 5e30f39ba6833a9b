"""Files as version 1 of each format stored them. They must keep opening, so never regenerate them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import muster as api
import muster_sweep
from support.commands import Swept, muster


@pytest.fixture
def stored(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("1"), tmp_path / "stored")
    (folder / "sweep").mkdir()
    with closing(sqlite3.connect(folder / "sweep" / "run.sqlite")) as database:
        database.executescript((folder / "sweep.sql").read_text())
    return folder


def test_a_sweep_opens_whole(stored):
    run = muster_sweep.open_run(stored / "sweep")
    assert [(r.name, r.verdict, r.cases, r.failed, r.not_run) for r in run.instances] == [
        ("right", "passed", 3, 0, 3),
        ("short_loop", "wrong", 3, 3, 3),
        ("empty", "known", 3, 3, 3),
    ]
    (finding,) = run.instances[1].findings
    assert (run.exit_status, finding.repro.split()[:3]) == (1, ["muster", "repro", "short_loop"])
    assert finding.map.tile
    assert (str(run.largest), run.instances[1].numerics) == ("m=8 n=8 k=8 batch=1 split_k=1", None)


def test_its_pack_suite_and_known_failures_still_give_that_sweep(stored):
    again = Swept(stored, "--suite", stored / "suite.yaml", "--known", stored / "known.yaml", "-j", 1)
    assert again.verdicts == {"right": "passed", "short_loop": "wrong", "empty": "known"}
    changes = json.loads(muster("diff", stored / "sweep", again.folder, "--format", "json").stdout)
    assert [changes[key] for key in ("added", "removed", "changed", "new_failures")] == [[]] * 4


def test_keys_that_its_records_lack_are_changes_only_where_they_leave_their_defaults(stored):
    pack = stored / "pack.yaml"
    pack.write_text(pack.read_text() + "    numerics: {sum_dtype: f16}\n")
    changed = json.loads(muster("diff", stored / "sweep", pack, "--format", "json").stdout)["changed"]
    assert [each["edits"] for each in changed] == [
        [{"key": "numerics.sum_dtype", "old": None, "new": "f16"}]
    ] * 3


def test_a_saved_list_still_describes_its_pack(stored):
    pack = stored / "pack.yaml"
    changes = json.loads(muster("diff", stored / "list.json", pack, "--format", "json").stdout)
    assert [changes[key] for key in ("added", "removed", "changed")] == [[]] * 3
    pack.write_text(pack.read_text().replace("k >= 2", "k >= 3"))
    changed = json.loads(muster("diff", stored / "list.json", pack, "--format", "json").stdout)["changed"]
    assert [edit["key"] for each in changed for edit in each["edits"]] == ["requires"] * 3


def test_a_bench_run_opens_whole(stored):
    timings = json.loads(muster("report", stored / "bench", "--format", "json").stdout)["timings"]
    assert sorted(row["verdict"] for row in timings) == ["passed", "unwritten", "wrong"]


def test_a_selection_still_finds_its_winner(stored):
    selection = api.Selection(stored / "selection.json")
    a, out = np.ones((8, 8), "f4"), np.empty((8, 8), "f4")
    assert (selection(a, a.T, out=out) == 8).all()
    assert not selection.stale
