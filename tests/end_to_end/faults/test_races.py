import pytest

import muster
from end_to_end.faults import collection, races
from end_to_end.faults.test_collection import misjudged
from muster.cli.main import main

pytestmark = pytest.mark.slow

FAULTY = [specimen for group in races.FAULTY.values() for specimen in group]


@pytest.mark.gpu
def test_every_race_and_stream_fault_is_caught_and_no_correct_kernel_fails_beside_them(tmp_path):
    assert misjudged(tmp_path, FAULTY + races.CORRECT, races.TARGET) == []


def test_the_kernels_compile_and_agree_with_their_steps(tmp_path):
    pack = collection.write_pack(tmp_path / "pack.json", FAULTY + races.CORRECT, races.TARGET)
    built = muster.build(muster.Manifest.load([pack]), tmp_path / "built")
    assert sorted(file.suffix for file in built.parent.iterdir()) == [".cubin", ".json", ".so"]
    assert main(["lint", str(built)]) == 0
