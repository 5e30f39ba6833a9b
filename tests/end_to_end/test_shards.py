import shutil
import sqlite3
from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

import muster as api
import muster_sweep
from muster_sweep.planning.coverage import Coverage
from muster_sweep.store.merging import merge
from support.commands import Swept, gemm, muster, numbered, outcomes, write_pack

pytestmark = pytest.mark.slow

SIZES = ("--m", "4:7", "--n", 4, "--k", 4, "--level", "quick", "-j", 1)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    return write_pack(tmp_path_factory.mktemp("pack"), numbered(10), gemm("far", target="gfx90a"))


@pytest.fixture(scope="module")
def shards(pack):
    return [Swept(pack.parent, "--pack", pack, *SIZES, "--shard", f"{i}/3").folder for i in (1, 2, 3)]


def test_merged_shards_equal_the_whole_sweep(tmp_path, pack, shards):
    assert [len(muster_sweep.open_run(shard).instances) for shard in shards] == [4, 4, 3]
    merged = muster("merge", *reversed(shards), "--run", tmp_path / "merged")
    assert (merged.returncode, "FAILED k7" in merged.stdout) == (1, True)
    assert outcomes(tmp_path / "merged") == outcomes(Swept(tmp_path, "--pack", pack, *SIZES).folder)
    assert "already holds a run" in muster("merge", *shards, "--run", tmp_path / "merged").stderr


def refusal(tmp_path, *folders):
    result = muster("merge", *folders, "--run", tmp_path / "merged")
    assert (result.returncode, (tmp_path / "merged" / "run.sqlite").exists()) == (2, False)
    return result.stderr


def altered(shard, folder, statement):
    with closing(sqlite3.connect(shutil.copytree(shard, folder) / "run.sqlite")) as database, database:
        database.execute(statement)
    return folder


def test_merge_names_what_is_missing_repeated_or_unfinished(tmp_path, shards):
    message = refusal(tmp_path, shards[0], shards[0], tmp_path / "absent")
    assert "missing: shards 2/3, 3/3" in message
    assert "shard 1/3 is given more than once" in message
    assert "absent holds no run" in message
    name = muster_sweep.open_run(shards[2]).instances[0].name
    first = "WHERE number = (SELECT min(number) FROM jobs)"
    cut = altered(shards[2], tmp_path / "cut", f"UPDATE jobs SET verdict = NULL {first}")
    assert f"3/3 in {cut} has not finished, with 1 instance left ({name})" in refusal(
        tmp_path, *shards[:2], cut
    )
    short = altered(shards[2], tmp_path / "short", f"DELETE FROM instances {first}")
    assert "hold 10 of the sweep's 11 instances" in refusal(tmp_path, *shards[:2], short)


def test_an_interrupted_merge_can_be_repeated(tmp_path, shards, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("muster_sweep.store.writing.Store.note", interrupt)
        merge(shards, tmp_path)
    merge(shards, tmp_path)
    assert len(muster_sweep.open_run(tmp_path).instances) == 11


@pytest.mark.parametrize(
    ("entries", "arguments", "cause"),
    [
        ((), ("--shard", "3/4"), "its number of shards (3 and 4)"),
        ((), ("--shard", "3/3", "--name", "k*"), "its number of instances (11 and 10)"),
        ((numbered(10), gemm("far", target="gfx908")), ("--shard", "3/3"), "its binaries or contracts"),
        ((), (), "was swept without --shard"),
    ],
)
def test_merge_refuses_a_part_of_another_sweep(tmp_path, pack, shards, entries, arguments, cause):
    other = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries) if entries else pack, *SIZES, *arguments)
    assert cause in refusal(tmp_path, *shards[:2], other.folder)


@pytest.mark.parametrize("text", ["0/2", "3/2", "2", "1/x"])
def test_a_shard_that_does_not_exist_is_refused(pack, text):
    result = muster("sweep", "--pack", pack, "--shard", text)
    assert (result.returncode, "shard" in result.stderr) == (2, True)


KINDS = [
    api.define(**gemm(target=target, out=out, tile=[size, size, 8]))
    for target in ("host", "sm_90")
    for out in ("f32:row", "f32:col")
    for size in (16, 256)
]


@given(st.lists(st.sampled_from(KINDS), max_size=60), st.integers(1, 7))
def test_shards_are_disjoint_complete_and_even_in_every_kind(instances, count):
    parts = []
    for shard in range(1, count + 1):
        (coverage := Coverage(instances)).keep_shard(shard, count)
        parts.append(list(coverage))
    assert sorted(covered.number for part in parts for covered in part) == list(range(len(instances)))
    for kind in (lambda i: 0, lambda i: i.target, lambda i: (i.target, i.signature), KINDS.index):
        tallies = [Counter(kind(covered.instance) for covered in part) for part in parts]
        assert all(a[key] - b[key] <= 1 for a in tallies for b in tallies for key in a)
