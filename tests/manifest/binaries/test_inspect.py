import json
import re
import subprocess
from pathlib import Path

import pytest
import triton
from hypothesis import given, settings
from hypothesis import strategies as st

from manifest.binaries.containers import bundle, fatbin
from muster import MusterError
from muster.binaries import describing, read_members
from muster.cli import starter

TARGETS = ["sm_80", "sm_90a", "sm_120", "gfx942:xnack-", "gfx1201"]


@pytest.fixture
def inspected(cli):
    def inspected(path):
        status, output, _ = cli("inspect", path, "--format", "json")
        assert status == 0
        return json.loads(output)["members"]

    return inspected


@pytest.fixture(scope="module")
def samples(compiled):
    cubin, hsaco = compiled("sm_90a").read_bytes(), compiled("gfx1201").read_bytes()
    fatbins = {f"fatbin-{method}": fatbin({"sm_90a": cubin}, method) for method in (None, "lz4", "zstd")}
    return {"cubin": cubin, "hsaco": hsaco, "bundle": bundle({"gfx1201": hsaco}), **fatbins}


@pytest.mark.parametrize("target", TARGETS)
def test_a_kernels_needs_are_those_of_its_source(inspected, compiled, target):
    (member,) = inspected(compiled(target))
    kernels = {kernel["symbol"]: kernel for kernel in member["kernels"]}
    assert (member["target"], kernels.keys()) == (target, {"staged", "spilling", "hungry", "bare"})
    staged, spilling = kernels["staged"], kernels["spilling"]
    assert [(p["offset"], p["size"]) for p in staged["parameters"]] == [(0, 8), (8, 12), (24, 8)]
    assert [staged[key] for key in ("shared", "max_threads", "stack", "spills")] == [400, 256, 0, 0]
    assert kernels["bare"]["parameters"] == []
    assert spilling["spills"] > 0
    assert spilling["stack"] > 0
    assert spilling["registers"] < 96 <= kernels["hungry"]["registers"]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_registers_and_stack_agree_with_cuobjdump(inspected, compiled, target):
    command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", compiled(target)]
    found = re.findall(
        r"Function (\w+):\s+REG:(\d+) STACK:(\d+)", subprocess.check_output(command, text=True)
    )
    kernels = inspected(compiled(target))[0]["kernels"]
    assert {(k["symbol"], str(k["registers"]), str(k["stack"])) for k in kernels} == set(found)


@pytest.mark.parametrize("method", [None, "lz4", "zstd"])
def test_a_fatbin_shows_what_its_members_do(inspected, compiled, tmp_path, method):
    targets = ["sm_80", "sm_90a", "compute_80"]
    (tmp_path / "k").write_bytes(fatbin({t: compiled(t).read_bytes() for t in targets}, method))
    members = inspected(tmp_path / "k")
    assert members == [inspected(compiled(target))[0] for target in targets]
    assert members[2] == {"kind": "PTX", "target": "compute_80", "kernels": None}


def test_a_bundle_shows_what_its_members_do(inspected, compiled, tmp_path):
    (tmp_path / "k").write_bytes(bundle({target: compiled(target).read_bytes() for target in TARGETS[3:]}))
    assert inspected(tmp_path / "k") == [inspected(compiled(target))[0] for target in TARGETS[3:]]


def test_text_names_the_target_and_lays_out_the_parameters(cli, compiled):
    text = " ".join(cli("inspect", compiled("gfx1201"))[1].split())
    assert "hsaco for gfx1201, 4 kernels" in text
    assert "shared memory 400 bytes, static" in text
    assert "PARAMETER OFFSET SIZE 1 0 8 pointer" in text


@pytest.mark.parametrize("kind", ["cubin", "hsaco", "bundle", "fatbin-zstd"])
def test_a_starter_pack_lints_clean_from_any_folder(cli, samples, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    Path("a: #é.bin").write_bytes(samples[kind])
    Path("packs").mkdir()
    Path("packs/starter.yaml").write_text(cli("inspect", "a: #é.bin", "--format", "pack")[1])
    assert cli("lint", "packs/starter.yaml")[:2] == (0, "4 instances: 4 sound\n")


def test_a_truncated_file_is_refused(cli, samples, tmp_path):
    for data in samples.values():
        for size in (30, 100, len(data) // 2, len(data) - 1):
            (tmp_path / "cut").write_bytes(data[:size])
            status, output, error = cli("inspect", tmp_path / "cut")
            assert (status, output) == (2, "")
            assert re.search("cut is (truncated|not a readable offload bundle)", error)


def test_a_foreign_file_is_refused_with_the_cause(cli, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    causes = {
        tmp_path / "empty": "it is empty",
        tmp_path / "pointer": "it starts with b'version https://git-lfs",
        tmp_path / "absent": "does not exist",
        tmp_path: "is not a file",
    }
    for path, cause in causes.items():
        status, _, error = cli("inspect", path)
        assert (status, cause in error) == (2, True), error


@settings(max_examples=300)
@given(data=st.data())
def test_damage_anywhere_is_read_or_named(samples, tmp_path_factory, data):
    damaged = bytearray(samples[data.draw(st.sampled_from(sorted(samples)))])
    tables = st.integers(-min(2000, len(damaged)), min(4000, len(damaged)) - 1)
    for position, value in data.draw(st.lists(st.tuples(tables, st.integers(0, 255)), min_size=1)):
        damaged[position] = value
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(damaged)
    try:
        for render in (describing.as_text, describing.as_json, starter.starter_pack):
            assert render(path, read_members(path))
    except MusterError as error:
        assert str(path) in str(error)
