"""Large packs: shared values, the cache, and queries over columns."""

import fnmatch
import json
import os
import pickle
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import muster
from muster import Manifest, MusterError
from muster.catalogue.matching import Matcher, differences
from muster.catalogue.query import Query
from muster.catalogue.suites import TypedTest
from muster.catalogue.view import View
from muster.packs import cached, reader
from muster.packs.records import pack_entry, record
from muster.tables.table import PackTable
from support.commands import gemm, kernel, write_pack

MATRIX = gemm(
    "g_{dt}_{tm}x{tn}_{s}",
    matrix={"dt": ["f16", "f32"], "tm": [8, 16, 32], "tn": [8, 64], "s": [1, 2, 3], "fixed": 7},
    exclude="area > 1024 and s == 1",
    a="{dt}:row",
    let={"area": "tm * tn", "gap": "4 * s"},
    tile="tm, tn, area // 8",
    stages="s",
    align="tm",
    split="{how}",
    requires=["m % {tm} == 0", "n > fixed"],
    launch=[
        kernel("k_{tm}_{tn}", module="m{s}.so", grid="cdiv(m, tm)", args=["pad gap", "ptr a"]),
        {"instance": "first", "when": "s > 1"},
        {"library": {"source": "l.c", "defines": {"S": "{s}"}}, "symbol": "run", "supports": "can_{dt}"},
    ],
)
MATRIX["matrix"]["how"] = "atomic"
OTHER = gemm("{x}é", matrix={"x": ["a", "ab", "b*"]}, let={"tm": "2 * 8"})
ENTRIES = [gemm("first"), MATRIX, gemm("between", let={"tile_m": 99}), OTHER, gemm("last", tile=[8, 8])]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MUSTER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "packs"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return Manifest.load([write_pack(tmp_path_factory.mktemp("pack"), *ENTRIES)])


def read(path):
    table = cached.read_table(path, reader.BUILT_IN)
    return list(map(table.instance, range(table.count)))


def write_json(folder, entries, **top):
    """Entry n is on line n + 2."""
    head = json.dumps({"muster": 1, "name": "test", **top, "instances": []})[:-2]
    (path := folder / "test.json").write_text(head + "\n" + ",\n".join(map(json.dumps, entries)) + "\n]}")
    return path


def test_each_instance_of_a_matrix_has_its_own_values(manifest):
    assert len(manifest) == 34 + 6
    entry = pack_entry(manifest.get("g_f16_16x64_3"))
    expected = {"a": "f16:row", "tile": [16, 64, 128], "stages": 3, "align": 16, "split": "atomic"}
    assert entry.items() >= (expected | {"requires": ["m % 16 == 0", "n > fixed"]}).items()
    first, second, third = entry["launch"]
    assert (first["module"][-5:], first["symbol"], first["args"]) == ("m3.so", "k_16_64", ["pad 12", "ptr a"])
    assert second["instance"] == "first"
    assert (third["library"]["defines"], third["symbol"], third["supports"]) == ({"S": "3"}, "run", "can_f16")
    assert entry["let"].items() >= {"tm": 16, "dt": "'f16'", "fixed": 7, "area": "tm * tn"}.items()


def test_a_matrix_its_json_and_its_cached_table_agree_with_each_instance_read_alone(
    manifest, tmp_path, cache
):
    entries = list(map(pack_entry, manifest))
    assert [pack_entry(muster.define(**entry)) for entry in entries] == entries
    path = write_json(tmp_path, entries)
    for _ in ("cold", "warm"):
        assert list(map(record, Manifest.load([path]))) == list(map(record, manifest))
    assert list(cache.iterdir())


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: json.dumps(json.loads(text), indent="\t"),
        lambda text: text.replace('"symbol"', '"Symbol"', 30).replace('"acc"', '"ACC"', 70),
        lambda text: text.replace('"module"', '"MODULE"', 30).replace('"args"', '"Args"', 70),
        lambda text: text.replace("f32:row", "f32\\u003arow").replace("}]},\n", "}]}, null,\n"),
        lambda text: text.replace('"op": "gemm",', "").replace("{", '{"defaults": {"op": "gemm"},', 1),
        lambda text: text.replace('"instances"', '"$schema": "x", "Instances"'),
    ],
    ids=range(7),
)
def test_a_large_json_pack_may_be_spelt_in_any_way(tmp_path, cache, respell):
    path = write_json(tmp_path, [gemm(f"g{n}", f"k{n}") for n in range(300)])
    expected = read(path)
    path.write_text(respell(path.read_text()))
    assert read(path) == expected


STEPS = st.sampled_from(
    [
        {"instance": "other"},
        *(
            {"module": m, "symbol": s, **args}
            for m in "xy"
            for s in "pq"
            for args in ({}, {"args": None}, {"args": "i32 m"})
        ),
        *(
            {"library": "x", "symbol": "p", key: s}
            for key in ("supports", "workspace_size")
            for s in ("q", "!", None)
        ),
    ]
)
OWN = st.fixed_dictionaries(
    {"launch": STEPS | st.lists(STEPS, min_size=1, max_size=2)},
    optional={"stages": st.sampled_from([None, 1, 1.0, "s"]), "let": st.sampled_from([{"s": 3}, {"t": 3}])},
)


@settings(max_examples=30)
@given(st.lists(OWN, min_size=12, max_size=19))
def test_entries_that_share_values_are_what_they_would_be_alone(tmp_path, monkeypatch, own):
    monkeypatch.setattr("muster.packs.entries._AT_ONCE", 2)
    defaults = gemm(stages=2, let={"s": 4})
    entries = [{"name": f"g{n}"} | keys for n, keys in enumerate(own)]
    together = read(write_json(tmp_path, entries, defaults=defaults))
    assert together == [read(write_json(tmp_path, [entry], defaults=defaults))[0] for entry in entries]
    monkeypatch.undo()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"f32:col"', '"f33:col"', "b: unknown dtype 'f33'"),
        ('"acc"', '"acc": "f16", "acc"', "'acc' is given twice"),
        ('"source"', '"source": "x", "source"', "'source' is given twice"),
        ('"acc"', '"acd"', "did you mean 'acc'"),
        ('"g290"', '"g3"', "name: duplicate instance name 'g3'"),
        ('"g290"', "true", "name: expected text"),
        ('"g290"', '"g{x}"', "name: unknown matrix variable 'x'"),
        ('"k290"', '" "', "symbol: expected text"),
        ('"source"', '"sauce"', "did you mean 'source'"),
        ('"i32 k"', '"i32 tile_n"', "did you mean 'tile_m'"),
        ('"i32 k"', '"i32 {k}"', "unknown matrix variable 'k'"),
        ('"stages": 1', '"stages": true', "stages: expected text"),
        ('"tile_m": 8', '"tile_m": "8 +"', "is not an expression"),
        ('"tile_m": 8', '"tile_m": "q"', "tile_m: unknown name 'q'"),
        ('"name"', "name", "not valid JSON"),
    ],
)
def test_one_bad_entry_among_many_is_named_by_its_line(tmp_path, old, new, cause):
    path = write_json(tmp_path, [gemm(f"g{n}", f"k{n}", stages=1, let={"tile_m": 8}) for n in range(300)])
    lines = path.read_text().split("\n")
    lines[291] = lines[291].replace(old, new)
    path.write_text("\n".join(lines))
    with pytest.raises(MusterError) as caught:
        read(path)
    assert str(caught.value).startswith(f"{path}:292: ")
    assert cause in str(caught.value)


def test_an_excluded_combination_may_be_invalid(tmp_path):
    entry = gemm("g{t}", matrix={"t": [0, 8]}, tile="64 // t", exclude=["t == 0", "8 // t > 1"])
    assert [instance.tile for instance in read(write_pack(tmp_path, entry))] == [(8, 1, 1)]
    assert read(write_pack(tmp_path, entry | {"exclude": "true"})) == []


@pytest.mark.parametrize(
    ("entries", "limit"),
    [
        (
            [gemm("g{i}_{j}", matrix={"i": [*range(1000)], "j": [*range(1500)]}, exclude="true")] * 2,
            "2,000,000",
        ),
        ([gemm("{i}_{j}" + "x" * 10**5, matrix={"i": [*range(200)], "j": [*range(200)]})], "1,024 MiB"),
    ],
    ids=["instances", "text"],
)
def test_matrices_past_a_limit_are_refused_before_they_expand(tmp_path, entries, limit):
    with pytest.raises(MusterError, match=f"json:\\d: .*past the limit of {limit}"):
        read(write_json(tmp_path, entries))


def test_a_warm_count_reads_no_pack_and_makes_no_instance(tmp_path, cache, monkeypatch):
    path = write_pack(tmp_path, gemm("g{i}", matrix={"i": [*range(30)]}))
    Manifest.load([path])
    monkeypatch.delattr(reader, "parse_pack")
    monkeypatch.setattr(PackTable, "instance", None)
    assert len(Query(name="g1*", a="f32", where="i % 2").select(Manifest.load([path]))) == 6


def test_a_damaged_cache_is_never_believed(tmp_path, cache):
    path = write_json(tmp_path, [gemm("g{i}", "k{i}", matrix={"i": [*range(20)]})])
    expected = read(path)
    (entry,) = cache.iterdir()
    sound = entry.read_bytes()
    for at in range(0, len(sound), 23):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]):
            entry.write_bytes(damaged)
            assert read(path) == expected
            assert entry.read_bytes() == sound


@pytest.mark.parametrize("large", [0, 1 << 20])
def test_the_cache_and_the_pack_may_go_while_they_are_in_use(tmp_path, cache, monkeypatch, large):
    monkeypatch.setattr(cached, "_LARGE", large)
    path = write_pack(tmp_path, gemm("g{i}", matrix={"i": [*range(30)]}))
    expected, warm = list(Manifest.load([path])), Manifest.load([path])
    shutil.rmtree(tmp_path)
    assert list(warm) == expected


def test_damage_to_a_cache_in_use_is_mended_only_from_the_same_pack(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(cached, "_LARGE", 0)
    path = write_pack(tmp_path, gemm("g{i}", matrix={"i": [*range(30)]}))
    expected, first, second = list(Manifest.load([path])), Manifest.load([path]), Manifest.load([path])
    next(cache.glob("*.table")).write_bytes(b"")
    assert list(first) == expected
    path.write_text(path.read_text().replace("g{i}", "h{i}"))
    with pytest.raises(MusterError, match="changed while it was in use"):
        list(second)


def test_names_are_found_in_every_block_whatever_they_hold(tmp_path, cache):
    path = write_json(tmp_path, [gemm("{j}{i}.", matrix={"i": [*range(900)], "j": ["a", "b\n", "c\n\v"]})])
    for manifest in (Manifest.load([path]), Manifest.load([path])):
        assert [i.name for i in manifest.select(name="*\n?89[89].")] == ["c\n\v898.", "c\n\v899."]
        for glob in ("*", "a*", "a1*", "*1*", "*9.", "?\n*1?.", "*[bc]*00*"):
            found = list(Query(name=glob).select(manifest).names())
            assert found == fnmatch.filter(View.of(manifest).names(), glob) != []
        assert [manifest.get(name).name for name in ("a0.", "b\n512.")] == ["a0.", "b\n512."]


def test_readers_that_share_an_empty_cache_agree(tmp_path, cache):
    path = write_pack(tmp_path, *ENTRIES)
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(read, [path] * 8)
    assert others == [first] * 7
    assert len(list(cache.iterdir())) == 1


def test_a_large_pack_is_not_hashed_again_until_it_is_touched(tmp_path, cache, monkeypatch):
    monkeypatch.setattr(cached, "_LARGE", 0)
    path = write_pack(tmp_path, gemm("g{i}", matrix={"i": [*range(30)]}))
    read(path)
    assert not list(cache.glob("*.stamp")), "a change within the clock's tick would not show"
    monkeypatch.setattr(cached, "_SETTLED_NS", 2 * 10**7)
    time.sleep(0.03)
    read(path)
    with monkeypatch.context() as patch:
        patch.delattr(cached.documents, "read_bytes")
        assert read(path)[0].name == "g0"
    status = path.stat()
    path.write_text(path.read_text().replace("g{i}", "h{i}"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(path)[0].name == "h0"


PIECES = ["*", "*", "?", "g_", "f16", "_8x", "64", "a", "b", "é", "[ab]", "[!g]", "[", "_3", "st"]


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=4).map("".join), min_size=1, max_size=2),
    st.booleans(),
)
def test_names_are_matched_as_fnmatch_does(manifest, globs, after_a_filter):
    among = Query(a="f32" if after_a_filter else ()).select(manifest)
    expected = [n for n in among.names() if any(n == g or fnmatch.fnmatchcase(n, g) for g in globs)]
    assert list(Query(name=globs).select(among).names()) == expected


@pytest.mark.parametrize(
    ("where", "holds"),
    [
        ("tm == 16", lambda i: "_16x" in i.name or "é" in i.name),
        ("area == 512 and dt != 'f16'", lambda i: i.name.startswith("g_f32_8x64")),
        (
            "tile_m == 99 or stages == 3 and a_dtype == 'f16'",
            lambda i: i.name == "between" or i.name[2:5] + i.name[-1] == "f163",
        ),
        ("64 % tile_n == 0 and split == 'none'", lambda i: i.name == "last"),
        ("name == 'last' or pack != 'test'", lambda i: i.name == "last"),
        ("s > 2 or true", lambda i: i.name.startswith("g_")),
        ("align > tile_n > 0 and not deterministic", lambda i: "_16x8" in i.name or "_32x8" in i.name),
    ],
)
def test_where_reads_facts_and_definitions(manifest, where, holds):
    expected = list(filter(holds, manifest))
    assert 0 < len(expected) < len(manifest)
    assert manifest.select(where=where) == list(Query(where=where).select(list(manifest))) == expected


def test_a_selection_is_a_sequence_over_several_tables(tmp_path):
    manifest = Manifest.load([write_pack(tmp_path, *ENTRIES)])
    manifest.add(gemm("added", a="f16:row"))
    every, listed = View.of(manifest), list(manifest)
    assert [every[n] for n in range(-len(listed), 0)] == listed
    assert list(every[::-3]) == listed[::-3]
    with pytest.raises(IndexError):
        every[len(listed)]
    assert list(every.first_of_each("signature").names()) == ["first", "g_f16_8x8_1", "added"]
    assert b"_digests" not in pickle.dumps(listed[0])
    assert manifest.get("test/last") == listed[-2]


@pytest.mark.parametrize("keys", [{}, {"split": "atomic"}, {"instances": ("*_2", "la*")}])
def test_a_tuple_matches_the_instances_with_no_difference(manifest, keys):
    test = TypedTest("t", manifest.get("first").signature, (), **keys)
    assert list(Matcher(manifest).matching(test)) == [i for i in manifest if not differences(test, i)]


def test_processes_that_share_a_cold_cache_all_read_the_whole_pack(tmp_path, cache):
    path = write_pack(tmp_path, gemm("g{i}_{j}", matrix={"i": list(range(40)), "j": list(range(50))}))
    code = (
        "import sys, muster; print(flush=True); sys.stdin.read()\n"
        "for _ in range(4): print(*(i.name for i in muster.Manifest.load(sys.argv[1])))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    readers = [subprocess.Popen([sys.executable, "-c", code, path], **pipes) for _ in range(4)]
    for process in readers:
        process.stdout.readline()
    for process in readers:
        process.stdin.close()
    names = " ".join(f"g{i}_{j}" for i in range(40) for j in range(50))
    for process in readers:
        with process:
            assert process.stdout.read().splitlines() == [names] * 4
    assert [file.suffix for file in cache.iterdir()] == [".table"]
