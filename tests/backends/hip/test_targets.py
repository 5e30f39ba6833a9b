from pathlib import Path

import pytest

import muster
from muster.binaries import read_metadata
from muster_hip import HipBackend, targets

MI300 = "gfx942:sramecc+:xnack-"


@pytest.mark.parametrize(
    ("code", "device", "runs"),
    [
        ("gfx942", MI300, True),
        ("gfx942:xnack-", MI300, True),
        ("gfx942:xnack-:sramecc+", MI300, True),
        ("gfx942:xnack+", MI300, False),
        ("gfx942:sramecc-", MI300, False),
        ("gfx90a", MI300, False),
        ("gfx942", "gfx950:sramecc+:xnack-", False),
        ("gfx9-4-generic", MI300, True),
        ("gfx9-generic", MI300, False),
        ("gfx1200", "gfx1201", False),
        ("gfx12-generic", "gfx1201", True),
        ("gfx11-generic", "gfx1201", False),
    ],
)
def test_a_device_runs_what_amds_rules_allow(code, device, runs):
    assert HipBackend().is_compatible(code, device) is runs


@pytest.mark.parametrize(
    "target", ["sm_90", "host", "gfx", "gfx942:xnack", "gfx942:xnack+:xnack-", "gfx942:ecc+"]
)
def test_other_targets_are_not_owned(target):
    assert not HipBackend().owns(target)


def test_the_most_specific_code_is_preferred():
    offered = ["gfx9-4-generic:xnack-", "gfx942", "gfx942:xnack-", "gfx942:sramecc+:xnack+"]
    assert targets.best(offered, MI300) == "gfx942:xnack-"
    assert targets.best(offered[:2], MI300) == "gfx942"
    assert targets.best(offered, "gfx1201") is None


@pytest.mark.parametrize("target", ["gfx90a", MI300, "gfx950", "gfx1100", "gfx1201", "gfx12-generic"])
def test_the_compiler_builds_for_a_target_with_its_features(compile_for, target):
    metadata = read_metadata(Path(compile_for(target, "small.hip")))
    assert metadata.target == target
    assert [parameter.size for parameter in metadata.kernels["scale"]] == [8, 4, 4]


@pytest.mark.parametrize(
    ("target", "body", "cause"),
    [
        ("gfx942", "*x = y;", "undeclared identifier 'y'"),
        ("gfx942", "*x = f();", "undefined"),
        ("gfx999", "", "gfx999"),
    ],
)
def test_a_failed_build_names_its_cause(compile_for, tmp_path, target, body, cause):
    source = tmp_path / "bad.hip"
    source.write_text(f"__attribute__((device)) int f(); __attribute__((global)) void k(int *x) {{ {body} }}")
    with pytest.raises(muster.BuildError, match=cause):
        compile_for(target, source)
