from collections import defaultdict

import pytest

import muster
import muster_sweep
from end_to_end.faults import collection
from end_to_end.faults.collection import CORRECT, FAULTY

pytestmark = pytest.mark.slow

TARGETS = ["host", pytest.param("sm_90", marks=pytest.mark.gpu)]
KINDS = [(kind, "host") for kind in FAULTY]
KINDS += [pytest.param(kind, "sm_90", marks=pytest.mark.gpu) for kind in FAULTY if kind != "Race"]
#: The deep level adds subnormals, which atomics flush and an activation rounds, and launches that overlap.
DEEP = {
    "host": ("f16_atomics", "f32_workspace"),
    "sm_90": ("f32_atomics", "f16_atomics", "f32_workspace", "in_place", "silu_by_fast_exp"),
}


def misjudged(tmp_path, specimens, target, **options):
    """Each runs at its own level and under its own work limit, unless `options` differ."""
    groups = defaultdict(list)
    for specimen in specimens:
        own = {"level": specimen.level, "work_limit": specimen.work_limit}
        groups[tuple((own | options).items())].append(specimen)
    lines = []
    # Most of the time goes into explaining failures, for which a GPU would get too few workers.
    workers = None if target == "host" else 4
    for number, (settings, chosen) in enumerate(groups.items()):
        manifest = muster.Manifest.load([collection.write_pack(tmp_path / f"{number}.json", chosen, target)])
        run = muster_sweep.sweep(manifest, run=tmp_path / str(number), workers=workers, **dict(settings))
        lines += collection.misjudged(chosen, run)
    return lines


@pytest.mark.parametrize(("kind", "target"), KINDS)
def test_every_fault_gets_its_verdict_and_only_the_imprecise_a_declaration(tmp_path, kind, target):
    specimens = [specimen for specimen in FAULTY[kind] if specimen in collection.faulty(target)]
    assert len(specimens) >= 3
    assert misjudged(tmp_path, specimens, target, timeout=4 if kind == "Hang, crash" else None) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails(tmp_path, target):
    assert misjudged(tmp_path, CORRECT, target) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails_on_large_problems(tmp_path, target):
    chosen = [s for s in CORRECT if s.name in ("bf16_atomics", "in_place", "scale_before_the_sum")]
    assert misjudged(tmp_path, chosen, target, work_limit=None) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails_at_the_deep_level(tmp_path, target):
    chosen = [specimen for specimen in CORRECT if specimen.name in DEEP[target]]
    assert len(chosen) == len(DEEP[target])
    options = {} if target == "host" else {"work_limit": 2**27}
    assert misjudged(tmp_path, chosen, target, level="deep", **options) == []


@pytest.mark.parametrize("target", TARGETS)
def test_the_numpy_checker_gives_the_same_verdicts(tmp_path, target):
    kinds = ("Edge", "K loop", "Stray access", "State", "Empty", "Non-finite", "Precision", "Race")
    chosen = [CORRECT[0], *(FAULTY[kind][0] for kind in kinds if FAULTY[kind][0].only in ("", target))]
    assert misjudged(tmp_path, chosen, target, checker="numpy") == []
