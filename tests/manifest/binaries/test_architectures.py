"""Triples and processors that are newer than the compilers with which the tests build."""

import pytest

import muster
from manifest.binaries.containers import bundle
from muster.binaries import hsaco, limits, read_members
from muster.binaries.metadata import Resources
from muster.launch import linting
from support.commands import gemm, kernel


@pytest.mark.parametrize(
    ("triple", "target"),
    [
        ("amdgcn-amd-amdhsa-", "gfx942"),
        ("amdgcn-amd-amdhsa", "gfx9-4-generic"),
        ("amdgpu-amd-amdhsa-", "gfx90c"),
        ("amdgpu9.42-amd-amdhsa-", "gfx942:sramecc+:xnack-"),
        ("amdgpu9.0a-amd-amdhsa-unknown", "gfx90a:xnack-"),
        ("amdgpu9.4-amd-amdhsa-unknown", "gfx9-4-generic:xnack+"),
    ],
)
def test_every_spelling_of_amds_triple_gives_its_target(tmp_path, triple, target):
    assert hsaco.target_of(f"{triple}-{target}") == target
    (tmp_path / "k.co").write_bytes(bundle({target: b"code"}, f"hip-{triple}"))
    assert [member.target for member in read_members(tmp_path / "k.co")] == [target]


@pytest.mark.parametrize(
    ("target", "kib"), [("sm_61", 48), ("sm_88", 99), ("sm_107a", 327), ("gfx9-4-generic:xnack-", 64)]
)
def test_the_shared_memory_of_a_block(target, kib):
    assert limits.max_shared(target) == kib * 1024


@pytest.mark.parametrize("target", ["sm_139", "gfx1390"])
def test_an_unknown_architecture_gets_the_checks_that_can_be_made(target):
    def findings(**keys):
        instance = muster.define(**gemm(target=target, launch=[kernel(module="k.bin", **keys)]))
        needs = Resources(registers=32, shared=0, stack=0, spills=0)
        return [(f.level, f.message) for f in linting._geometry(instance, instance.launch[0], needs, target)]

    assert findings(block=256, shared=48 * 1024) == []
    assert findings(block=2048, shared=100_000) == [
        ("error", "a block of 2048 threads is too large; the kernel takes at most 1024"),
        ("unchecked", f"it needs 100,000 bytes of shared memory, and the limit of {target} is not known"),
    ]
