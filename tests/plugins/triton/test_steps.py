"""Instances of several Triton kernels."""

import json

import pytest
import triton
import triton.language as tl

import amd_rig
import muster
import muster_triton
from support.commands import Swept
from support.programs import need_simulated_devices


@triton.jit
def negate(b, negated):
    place = tl.program_id(0)
    tl.store(negated + place, -tl.load(b + place))


@triton.jit
def slices(a, negated, workspace, m, n, k, SLICES: tl.constexpr):
    place, part, total = tl.program_id(0), tl.program_id(1), 0.0
    for t in range(part, k, SLICES):
        total -= tl.load(a + place // n * k + t) * tl.load(negated + place % n * k + t)
    tl.store(workspace + part * m * n + place, total)


@triton.jit
def add(workspace, out, m, n, SLICES: tl.constexpr):
    place, total = tl.program_id(0), 0.0
    for part in range(SLICES):
        total += tl.load(workspace + part * m * n + place)
    tl.store(out + place, total)


def define_split(name, last=add, **args):
    return muster_triton.define(
        slices,
        name=name,
        target="gfx942",
        configs=[triton.Config({"SLICES": 3}, num_warps=1)],
        grid="m * n, SLICES",
        args={"negated": "*f32 negated"},
        prepare=[muster_triton.step(negate, grid="n * k", args={"negated": "*f32 negated"})],
        then=[muster_triton.step(last, grid="m * n", args=args)],
        buffers={"negated": "4 * n * k"},
        workspace="4 * SLICES * m * n",
        op="gemm",
        a="f32:row",
        b="f32:col",
        out="f32:row",
        acc="f32",
    )


@pytest.mark.slow
def test_steps_run_in_order_and_take_the_main_kernels_constants_unless_they_have_their_own(tmp_path):
    need_simulated_devices()
    pack = muster.build(define_split("all") + define_split("two_of_three", SLICES=2), tmp_path / "pack")
    options = ("--m", 2, "--n", 3, "--k", 7, "--level", "quick", "--timeout", 120, "-j", 1)
    run = Swept(tmp_path, "--pack", pack, *options, env=amd_rig.environment("gfx942"))
    assert [verdict for _, verdict in sorted(run.verdicts.items())] == ["passed", "wrong"], run.text


def test_a_step_with_several_configurations_is_refused():
    tuned = triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 2)], key=[])(add)
    with pytest.raises(muster.MusterError, match="add is a step, so it needs one configuration"):
        define_split("tuned", tuned)


def test_a_variant_that_has_anothers_name_is_not_dropped_from_a_pack(tmp_path):
    muster.build(define_split("same") + define_split("same"), tmp_path)
    with pytest.raises(muster.MusterError, match="two different instances are called 'same_gfx942"):
        muster.build(define_split("same") + define_split("same", SLICES=2), tmp_path)


def test_a_pack_of_many_variants_is_named_after_its_folder(tmp_path):
    pack = muster.build([instance for name in "abcde" for instance in define_split(name)], tmp_path / "mine")
    assert json.loads(pack.read_text())["name"] == "mine"
