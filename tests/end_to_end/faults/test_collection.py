import pytest

import muster
import muster_sweep
from end_to_end.faults import collection
from end_to_end.faults.collection import CORRECT, FAULTY, IMPRECISE, mended

pytestmark = pytest.mark.slow

TARGETS = ["host", pytest.param("sm_90", marks=pytest.mark.gpu)]
SMALL = 600_000
#: This lets in the heavy probe at a long k.
LONG_K = 750_000


def misjudged(tmp_path, specimens, target, level, **options):
    """Large cases are slow on the host, so there they run only where the test is about them."""
    if target == "host" and not any(specimen.is_large for specimen in specimens):
        options.setdefault("work_limit", SMALL)
    manifest = muster.Manifest.load([collection.write_pack(tmp_path / f"{level}.json", specimens, target)])
    run = muster_sweep.sweep(manifest, run=tmp_path / level, level=level, **options)
    return collection.misjudged(specimens, run)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", FAULTY)
def test_every_fault_is_caught_under_its_verdict(tmp_path, kind, target):
    specimens = [specimen for specimen in FAULTY[kind] if specimen in collection.faulty(target)]
    assert len(specimens) >= 3
    for level, is_large in {(specimen.level, specimen.is_large) for specimen in specimens}:
        chosen = [s for s in specimens if (s.level, s.is_large) == (level, is_large)]
        (folder := tmp_path / f"{level}-{is_large}").mkdir()
        assert misjudged(folder, chosen, target, level, timeout=4 if kind == "Hang, crash" else None) == []


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("level", ["default", "deep"])
def test_an_imprecise_kernel_gets_its_true_declaration_and_passes_with_it(tmp_path, level, target):
    chosen = [specimen for specimen in IMPRECISE if specimen.level == level]
    options = {"work_limit": LONG_K} if target == "host" else {}
    assert misjudged(tmp_path, chosen, target, level, **options) == []
    (folder := tmp_path / "mended").mkdir()
    assert misjudged(folder, list(map(mended, chosen)), target, level, **options) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails(tmp_path, target):
    assert misjudged(tmp_path, CORRECT, target, "default") == []


def test_no_correct_kernel_fails_on_large_problems(tmp_path):
    chosen = [s for s in CORRECT if s.name in ("bf16_atomics", "in_place", "scale_before_the_sum")]
    assert misjudged(tmp_path, chosen, "host", "default", work_limit=None) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails_at_the_deep_level(tmp_path, target):
    names = ("f16_atomics", "f32_workspace")
    chosen = [specimen for specimen in CORRECT if target != "host" or specimen.name in names]
    assert misjudged(tmp_path, chosen, target, "deep", work_limit=SMALL if target == "host" else 2**31) == []


@pytest.mark.parametrize("target", TARGETS)
def test_the_numpy_checker_gives_the_same_verdicts(tmp_path, target):
    kinds = ("Edge", "K loop", "Stray access", "State", "Empty", "Non-finite", "Values", "Race")
    chosen = [CORRECT[0], IMPRECISE[0], *(FAULTY[kind][0] for kind in kinds)]
    assert misjudged(tmp_path, chosen, target, "default", checker="numpy") == []
