"""Whole sweeps of one small GEMM: correct, by other routes, and with mistakes."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import amd_rig
from muster_sweep.cases.case import parse_case
from support.commands import repro_arguments, write_pack

ARGUMENTS = ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k"]
VERDICTS = {
    "none": "passed",
    "lane_layout": "wrong",
    "write_overrun": "out_of_bounds",
    "read_overrun": "out_of_bounds",
    "unwritten_corner": "unwritten",
    "modified_input": "input_modified",
}

pytestmark = pytest.mark.slow
on_each_target = pytest.mark.parametrize("target", amd_rig.TARGETS)


def library_step(target, code_object, rocm, folder, ignores_stream=False):
    source, library = Path(__file__).with_name("kernels") / "library.cpp", folder / f"{ignores_stream}.so"
    linking = [f"-L{rocm}/lib", "-lamdhip64", f"-DIGNORES_STREAM={ignores_stream:d}", "-o", library]
    subprocess.run(
        ["g++", "-shared", "-fPIC", f'-DCODE_OBJECT="{code_object}"', source, *linking], check=True
    )
    args = [*ARGUMENTS, f"i32 {amd_rig.LANES[target]}", "ptr stream"]
    return {"library": str(library), "symbol": "run", "args": args}


def instance(name, target, step):
    signature = {"op": "gemm", "a": "f16:row", "b": "f16:col", "out": "f32:row", "acc": "f32"}
    return {"name": name, "target": target, **signature, "tile": [16, 16, 16], "align": 4, "launch": [step]}


def kernel(target, path):
    geometry = {"grid": "cdiv(n, 16), cdiv(m, 16)", "block": amd_rig.LANES[target]}
    return {"module": path, "symbol": "gemm", **geometry, "args": ARGUMENTS}


def verdicts(reports):
    return {name: report["verdict"] for name, report in reports.items()}


def probes_run(folder):
    (path,) = folder.rglob("run.sqlite")
    with closing(sqlite3.connect(path)) as database:
        rows = database.execute("SELECT text FROM cases JOIN specs ON hash = spec WHERE verdict = 'passed'")
        return {parse_case(text).probe for (text,) in rows}


@pytest.mark.parametrize(
    ("target", "checker"), [*((target, "device") for target in amd_rig.TARGETS), ("gfx942", "numpy")]
)
def test_each_mistake_gets_its_verdict(sweep, compile_for, target, checker):
    instances = [
        instance(f, target, kernel(target, compile_for(target, "gemm.hip", FAULT=f))) for f in VERDICTS
    ]
    status, reports, _ = sweep(target, "--level", "quick", "--checker", checker, instances=instances)
    assert verdicts(reports) == VERDICTS
    assert status == 1


@on_each_target
def test_code_for_another_architecture_is_a_load_error_unless_the_pack_says_so(sweep, compile_for, target):
    (other,) = set(amd_rig.TARGETS) - {target}
    step = kernel(other, compile_for(other, "gemm.hip", FAULT="none"))
    instances = [instance("mislabelled", target, step), instance("labelled", other, step)]
    status, reports, _ = sweep(target, "--level", "quick", instances=instances)
    assert verdicts(reports) == {"mislabelled": "load_error", "labelled": "no_device"}
    assert f"holds {other} code, does not load on {target}" in str(reports["mislabelled"])
    assert status == 1


@on_each_target
def test_a_bundle_and_a_library_pass_the_default_levels_small_cases(
    sweep, compile_for, make_bundle, rocm, tmp_path, target
):
    code = {name: compile_for(name, "gemm.hip", FAULT="none") for name in amd_rig.TARGETS}
    bundle = make_bundle({name: Path(path).read_bytes() for name, path in code.items()}, version=3)
    call = library_step(target, code[target], rocm, tmp_path)
    instances = [instance("bundle", target, kernel(target, str(bundle))), instance("library", target, call)]
    status, reports, _ = sweep(target, "--work-limit", 20_000, instances=instances)
    assert verdicts(reports) == {"bundle": "passed", "library": "passed"}
    assert {"exact", "periodic", "real", "nan_a", "inf_b"} <= probes_run(tmp_path)
    assert status == 0


@on_each_target
def test_a_correct_kernel_passes_in_all_surroundings(command, compile_for, rocm, tmp_path, target):
    step = library_step(target, compile_for(target, "gemm.hip", FAULT="none"), rocm, tmp_path)
    pack = write_pack(tmp_path, instance("library", target, step))
    for surroundings in ("stale", "scheduler", "memory", "far", "late"):
        case = f"m=17,n=19,k=33,repeats=3,surroundings={surroundings}"
        result = command(target, "repro", "library", "--pack", pack, "--case", case)
        assert (result.returncode, result.stdout.split()[-1]) == (0, "passed"), result.stdout + result.stderr


def test_the_numpy_checker_stands_in_only_where_no_race_would_go_unprovoked(command, compile_for, tmp_path):
    target = amd_rig.TARGETS[0]
    pack = write_pack(
        tmp_path, instance("gemm", target, kernel(target, str(compile_for(target, "gemm.hip", FAULT="none"))))
    )
    sweep = (target, "sweep", pack, "--m", 1, "--n", 1, "--k", 1, "--timeout", 120)
    no_cache = {"MUSTER_CACHE_DIR": str(pack / "cache")}
    refused = command(*sweep, "--run", "refused", **no_cache)
    assert (refused.returncode, "provokes no races" in refused.stderr) == (2, True)
    assert command(*sweep, "--run", "quiet", "--quiet-device", **no_cache).returncode == 0


def test_work_on_the_wrong_stream_fails_and_its_repro_shows_it(sweep, command, compile_for, rocm, tmp_path):
    target = "gfx942"
    code = compile_for(target, "gemm.hip", FAULT="none")
    steps = {"right": library_step(target, code, rocm, tmp_path)}
    steps["ignores"] = library_step(target, code, rocm, tmp_path, ignores_stream=True)
    instances = [instance(name, target, step) for name, step in steps.items()]
    _, reports, _ = sweep(target, "--m", 33, "--n", 35, "--work-limit", 80_000, instances=instances)
    assert verdicts(reports) == {"right": "passed", "ignores": "nondeterministic"}
    (finding,) = reports["ignores"]["findings"]
    assert "work on the wrong stream" in finding["message"]
    assert command(target, *repro_arguments(finding["repro"])).returncode == 1


def test_a_pass_is_carried_until_the_code_object_that_its_library_loads_changes(
    sweep, compile_for, rocm, tmp_path
):
    target, code = "gfx942", tmp_path / "gemm.hsaco"
    shutil.copy(compile_for(target, "gemm.hip", FAULT="none"), code)
    instances = [instance("library", target, library_step(target, code, rocm, tmp_path))]

    def outcome(*since):
        options = ("--level", "quick", "--m", 16, "--n", 16, "--k", 16, *since)
        report = sweep(target, *options, instances=instances)[1]["library"]
        return report["verdict"], report["carried"]

    assert outcome() == ("passed", False)
    (first,) = tmp_path.glob("*/run")
    assert outcome("--since", first) == ("passed", True)
    shutil.copy(compile_for(target, "gemm.hip", FAULT="lane_layout"), code)
    assert outcome("--since", first) == ("wrong", False)
