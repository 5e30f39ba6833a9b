import subprocess
import sys

import pytest

import muster
from end_to_end.faults import collection, races
from end_to_end.faults.test_collection import misjudged
from muster.cli.main import main
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver

pytestmark = pytest.mark.slow

FAULTY = [specimen for group in races.FAULTY.values() for specimen in group]


@pytest.mark.gpu
def test_every_race_and_stream_fault_is_caught_and_no_correct_kernel_fails_beside_them(tmp_path):
    assert misjudged(tmp_path, FAULTY + races.CORRECT, races.TARGET) == []


@pytest.mark.gpu
def test_late_inputs_alone_show_a_side_stream_that_is_not_joined(tmp_path):
    pack = collection.write_pack(tmp_path / "pack.json", races.FAULTY["Side stream"], races.TARGET)
    manifest = muster.Manifest.load([pack])
    instance = manifest.get("side_stream_not_joined")
    device = manifest.devices.running(instance)[0]
    cases = Deriver(instance, data_contract(instance), device, {}).derive("default", 0).cases
    (case,) = (case for case in cases if case.surroundings == "late" and case.m == 1)
    command = [sys.executable, "-m", "muster", "repro", instance.name, "--pack", pack, "--case", str(case)]
    assert "nondeterministic" in subprocess.run(command, capture_output=True, text=True).stdout


def test_the_kernels_compile_and_agree_with_their_steps(tmp_path):
    pack = collection.write_pack(tmp_path / "pack.json", FAULTY + races.CORRECT, races.TARGET)
    built = muster.build(muster.Manifest.load([pack]), tmp_path / "built")
    assert sorted(file.suffix for file in built.parent.iterdir()) == [".cubin", ".json", ".so"]
    assert main(["lint", str(built)]) == 0
