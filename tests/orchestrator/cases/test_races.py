"""Which instances get which surroundings, and on what shapes."""

import pytest

import muster
from muster import Device, Problem
from muster_sweep.batches.records import Batch
from muster_sweep.batches.trials import Trials
from support.commands import gemm, kernel

GPU = Device("cuda", 0, "a GPU", "sm_90", 132, 1 << 36)
FOR_ALL = {"quiet", "stale", "scheduler", "memory", "far"}
MODULE = kernel(grid=1, block=32, args=["i32 split_k"])
LIBRARY = {"library": {"source": MODULE["module"]["source"]}, "symbol": "run", "args": ["ptr stream"]}


def cases(step=MODULE, problem=None, level="default", is_quiet=False, target="sm_90", **keys):
    instance = muster.define(**gemm(target=target, launch=[step], **keys))
    batch = Batch((0,), (instance,), (problem or Problem(),), level, 0, None, is_quiet=is_quiet)
    return [case for case, _ in Trials(batch, GPU, lambda *_: None).cases()]


def surroundings(*arguments, **keys):
    return {case.surroundings for case in cases(*arguments, **keys)}


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (MODULE, FOR_ALL),
        (LIBRARY, FOR_ALL | {"late", "released"}),
        (LIBRARY | {"args": []}, FOR_ALL),
        ({"function": "operator:matmul", "arrays": "torch"}, FOR_ALL | {"late", "released"}),
        ({"function": "operator:matmul", "arrays": "jax"}, FOR_ALL - {"far"}),
    ],
)
def test_inputs_arrive_late_only_for_a_step_that_is_trusted_with_a_stream(step, expected):
    assert surroundings(step) == expected


def test_amd_has_no_dependent_launches():
    assert surroundings(LIBRARY, target="gfx942") == FOR_ALL | {"late"}


def test_the_host_the_quick_level_and_a_quiet_device_get_none():
    host = surroundings(kernel(), target="host")
    assert host == surroundings(level="quick") == surroundings(is_quiet=True) == {"quiet"}


def test_a_named_problem_gets_a_neighbour_and_late_inputs_at_its_own_sizes():
    hostile = [case for case in cases(LIBRARY, Problem(48, 40, 24)) if case.surroundings != "quiet"]
    assert [(case.surroundings, case.m, case.n, case.k) for case in hostile] == [
        ("scheduler", 48, 40, 24),
        ("late", 48, 40, 24),
    ]


@pytest.mark.parametrize("neighbour", ["scheduler", "memory"])
def test_each_neighbour_meets_several_tiles_for_each_block_a_full_pipeline_and_slices(neighbour):
    own = [case for case in cases(tile=[128, 256, 64], stages=5) if case.surroundings == neighbour]
    assert any(case.m * case.n > 4 * GPU.sm_count * 128 * 256 for case in own)
    assert any(case.k > 5 * 64 for case in own)
    assert any(case.split_k > 1 for case in own)
    assert all(case.repeats > 1 for case in own)
