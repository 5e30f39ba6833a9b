"""A result belongs to the bytes that ran."""

import signal

import pytest

import muster_sweep
from muster import Manifest
from support import modules
from support.commands import Swept, compiled_kernels, gemm, kernel, muster, numbered, write_pack
from support.processes import background, launches, wait_for

pytestmark = pytest.mark.slow

QUICK = {"level": "quick", "workers": 1}


def only(run):
    (result,) = run.instances
    return result.verdict, result.carried


def test_a_changed_library_is_retested_under_the_same_id(tmp_path):
    pack = write_pack(
        tmp_path, gemm(launch=[kernel(module=str(modules.with_own_library(tmp_path, modules.GOOD)))])
    )
    manifest = Manifest.load(packs=[pack])
    first = muster_sweep.sweep(manifest, run=tmp_path / "a", **QUICK)
    assert only(muster_sweep.sweep(manifest, since=first.folder, run=tmp_path / "b", **QUICK)) == (
        "passed",
        True,
    )
    modules.build_dot(tmp_path, modules.BAD)
    later = muster_sweep.sweep(manifest, since=first.folder, run=tmp_path / "c", **QUICK)
    assert (only(later), later.instances[0].id) == (("wrong", False), first.instances[0].id)
    assert only(muster_sweep.sweep(manifest, run=first.folder, resume=True, **QUICK)) == ("wrong", False)


def test_a_binary_that_is_rebuilt_under_a_manifest_is_retested_under_its_new_id(tmp_path):
    pack = write_pack(tmp_path, gemm(launch=[kernel(module=str(modules.plain(tmp_path, modules.GOOD)))]))
    manifest = Manifest.load(packs=[pack])
    chosen = manifest.select()
    first = muster_sweep.sweep(manifest, chosen, run=tmp_path / "a", **QUICK)
    assert chosen[0].id == first.instances[0].id
    modules.plain(tmp_path, modules.BAD)
    later = muster_sweep.sweep(manifest, chosen, since=first.folder, run=tmp_path / "b", **QUICK)
    assert only(later) == ("wrong", False)
    assert later.instances[0].id == Manifest.load(packs=[pack]).get("gemm").id != first.instances[0].id


@pytest.mark.parametrize("is_killed", [True, False])
def test_a_binary_that_is_swapped_and_put_back_fails_the_run(tmp_path, is_killed):
    binary, module, log = compiled_kernels().read_bytes(), tmp_path / "module.so", tmp_path / "log"

    def put(data):
        (tmp_path / "new.so").write_bytes(data)
        (tmp_path / "new.so").replace(module)

    put(binary)
    pack = write_pack(tmp_path, numbered(6, step={"module": "module.so"}))
    arguments = ("--pack", pack, "--level", "quick", "-j", 1, "--m", "8:60", "--n", 4, "--k", 4)
    with background("sweep", *arguments, "--run", tmp_path / "a", env={"LAUNCH_LOG": str(log)}) as process:
        wait_for(lambda: launches(log))
        process.send_signal(signal.SIGSTOP)
        put(binary + b"rebuilt")
        if not is_killed:
            put(binary)
        process.send_signal(signal.SIGCONT)
        if is_killed:
            wait_for(lambda: muster_sweep.open_run(tmp_path / "a").instances[1].verdict == "passed")
            process.kill()
    put(binary)
    resumed = muster("sweep", "--run", tmp_path / "a", "--resume")
    assert (resumed.returncode, "1 file changed during the sweep" in resumed.stdout) == (1, True)


def test_a_new_mode_or_link_is_no_change(tmp_path):
    module, log = tmp_path / "module.so", tmp_path / "log"
    module.write_bytes(compiled_kernels().read_bytes())
    pack = write_pack(tmp_path, numbered(2, step={"module": "module.so"}))
    arguments = ("--pack", pack, "--level", "quick", "--m", "8:60", "--n", 4, "--k", 4)
    with background("sweep", *arguments, "--run", tmp_path / "a", env={"LAUNCH_LOG": str(log)}) as process:
        wait_for(lambda: launches(log))
        (tmp_path / "link.so").hardlink_to(module)
    assert process.returncode == 0, process.output
    assert Swept(tmp_path, *arguments, "--since", tmp_path / "a").report["carried"] == 2
