import pytest

import muster
import muster_sweep
from end_to_end.faults import collection
from end_to_end.faults.collection import CORRECT, FAULTY

TARGETS = ["host", pytest.param("sm_90", marks=pytest.mark.gpu)]


def misjudged(tmp_path, specimens, target, level, **options):
    manifest = muster.Manifest.load([collection.write_pack(tmp_path / f"{level}.json", specimens, target)])
    run = muster_sweep.sweep(manifest, run=tmp_path / level, level=level, **options)
    return collection.misjudged(specimens, run)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", FAULTY)
def test_every_fault_is_caught_under_its_verdict(tmp_path, kind, target):
    specimens = [specimen for specimen in FAULTY[kind] if specimen in collection.faulty(target)]
    assert len(specimens) >= 3
    for level in {specimen.level for specimen in specimens}:
        chosen = [specimen for specimen in specimens if specimen.level == level]
        assert misjudged(tmp_path, chosen, target, level, timeout=4 if kind == "Hang, crash" else None) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails(tmp_path, target):
    assert misjudged(tmp_path, CORRECT, target, "default") == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails_at_the_deep_level(tmp_path, target):
    names = ("declared_flush", "f16_atomics", "f32_workspace")
    chosen = [specimen for specimen in CORRECT if target != "host" or specimen.name in names]
    assert misjudged(tmp_path, chosen, target, "deep") == []


@pytest.mark.parametrize("target", TARGETS)
def test_the_numpy_checker_gives_the_same_verdicts(tmp_path, target):
    kinds = ("Edge", "K loop", "Stray access", "State", "Precision", "Race")
    chosen = [CORRECT[0], *(FAULTY[kind][0] for kind in kinds)]
    assert misjudged(tmp_path, chosen, target, "default", checker="numpy") == []
