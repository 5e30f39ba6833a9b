import struct

import pytest

import muster
from muster_cuda import targets
from support.commands import gemm, kernel


def runs(target, device, module="k.cubin"):
    return targets.runs(muster.define(**gemm(target=target, launch=[kernel(module=module)])), device)


@pytest.mark.parametrize(
    ("target", "devices"),
    [
        ("sm_80", "sm_80 sm_86"),
        ("sm_86", "sm_86"),
        ("sm_90a", "sm_90"),
        ("sm_100a", "sm_100"),
        ("sm_100f", "sm_100 sm_103"),
    ],
)
def test_machine_code_keeps_to_its_major_version(target, devices):
    present = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_103", "sm_120"]
    assert [device for device in present if runs(target, device)] == devices.split()


def test_ptx_runs_on_later_devices_unless_it_is_for_one_architecture():
    assert [runs("sm_80", device, "k.ptx") for device in ("sm_75", "sm_80", "sm_120")] == [False, True, True]
    assert not runs("sm_90a", "sm_100", "k.ptx")


@pytest.mark.parametrize(
    ("kind", "architecture", "expected"), [(1, 80, True), (2, 90, True), (2, 86, False), (1, 100, False)]
)
def test_a_fatbin_runs_where_one_of_its_members_does(tmp_path, kind, architecture, expected):
    members = b"".join(
        struct.pack("<H2xIQ12xI32x8x", k, 64, 8, a) for k, a in ((2, 80), (kind, architecture))
    )
    (tmp_path / "k.fatbin").write_bytes(struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(members)) + members)
    assert runs("sm_80", "sm_90", tmp_path / "k.fatbin") is expected
