"""Ordinary sweeps over a cross-section of our own kernels. ci/amd-sweep does all of them."""

import pytest

import amd_rig
import muster

pytestmark = pytest.mark.slow


def traits(instance):
    """What a cross-section must have every kind of. The inputs and the tile decide the matrix instruction."""
    signature = instance.signature
    a, b = signature.a.dtype, signature.b and signature.b.dtype
    return {
        ("instruction", a, b, b and instance.tile[0]),
        ("epilogue", signature.epilogue),
        ("operation", instance.op, instance.split),
        ("atomic", instance.split == "atomic" and signature.out.dtype),
        ("direct", "direct" in instance.name),
        *(("key", key) for key in signature.details),
    }


def cross_section(instances):
    missing, chosen = set().union(*map(traits, instances)), []
    while missing:
        chosen.append(max(instances, key=lambda instance: len(traits(instance) & missing)))
        missing -= traits(chosen[-1])
    return chosen


@pytest.mark.parametrize("target", amd_rig.TARGETS)
def test_every_instruction_epilogue_and_split_passes(sweep, target):
    chosen = cross_section([i for i in muster.Manifest.load([], ["tiles"]) if i.target == target])
    names = [word for instance in chosen for word in ("--name", instance.name)]
    status, reports, opcodes = sweep(target, "--plugin", "tiles", "--level", "quick", *names)
    assert {name: report["verdict"] for name, report in reports.items()} == {i.name: "passed" for i in chosen}
    assert status == 0
    assert {opcode for opcode in opcodes if "mfma" in opcode or "wmma" in opcode} == set(
        amd_rig.MATRIX_OPCODES[target]
    )
    assert {("reduce", "none"), ("gemm", "workspace")} <= {(i.op, i.split) for i in chosen}
    if target == "gfx942":
        assert {"global_load_lds_dword", "global_atomic_add_f32"} <= opcodes
