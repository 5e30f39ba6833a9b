import os
import subprocess
import sys

import pytest

import muster
from muster_hip import HipBackend


def hip_line(result):
    (line,) = (line for line in result.stdout.splitlines() if line.startswith("hip"))
    return line


@pytest.mark.parametrize("target", ["gfx942:sramecc+:xnack-", "gfx1201"])
def test_a_device_is_listed_with_its_features(command, target):
    line = hip_line(command(target.partition(":")[0], "devices"))
    assert line.split()[:5] == ["hip:0", target, "Simulated", "AMD", "GPU,"]


def test_without_a_gpu_the_gpu_is_said_to_be_missing(command, rocm):
    variables = {
        "LD_PRELOAD": f"{rocm}/lib/libstdc++.so.6",
        "ROCR_VISIBLE_DEVICES": "",
        "HIP_VISIBLE_DEVICES": "-1",
    }
    assert "ROCm is installed, but finds no AMD GPU" in hip_line(command("gfx942", "devices", **variables))


def test_without_rocm_rocm_is_said_to_be_missing(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so").touch()  # Or a real one might be found.
    environment = os.environ | {"ROCM_PATH": str(tmp_path)}
    command = [sys.executable, "-m", "muster", "devices"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert "ROCm is not installed" in hip_line(result)


def test_without_hip_python_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "hip", None)
    with pytest.raises(muster.Unavailable, match="`hip` extra"):
        HipBackend().devices()


def test_a_device_that_hip_visible_devices_leaves_out_is_not_found(command):
    assert "finds no AMD GPU" in hip_line(command("gfx942", "devices", HIP_VISIBLE_DEVICES="1"))


def describe(context):
    return HipBackend().devices()[0]


def test_a_device_tells_its_runtime_and_its_cache(device):
    described = device.run(describe)
    assert (described.driver.startswith("HIP 6.3."), described.l2_size) == (True, 4 << 20), described
