"""Sources for a virtual architecture become machine code, and nvcc is found in NVIDIA's wheels."""

import ctypes
import shutil
import sys
from pathlib import Path

import pytest

import muster
from muster.binaries import fatbin
from muster.builds import building
from muster_cuda import CudaBackend
from muster_cuda.nvcc import NvccCompiler, code_targets
from support.commands import Swept, gemm, kernel, write_pack

GEMM = """extern "C" __global__ void gemm(const float *a, const float *b, float *out, int m, int n, int k) {
  float sum = 0;
  for (long i = 0; i < k; ++i) sum += a[(long)(blockIdx.x / n) * k + i] * b[(long)(blockIdx.x % n) * k + i];
  out[blockIdx.x] = sum;
}
"""


def entry(module):
    return gemm(target="compute_80", launch=[kernel(module=module, grid="m * n", block=1)])


@pytest.fixture
def portable(tmp_path):
    (tmp_path / "k.cu").write_text(GEMM)
    return entry({"source": str(tmp_path / "k.cu")})


def built_beside(portable, *targets):
    class Present(CudaBackend):
        def devices(self):
            return [muster.Device("cuda", i, "GPU", target, 1, 1) for i, target in enumerate(targets)]

    (built,) = building.build_all([muster.define(**portable)], building.Devices([Present()]))
    (file,) = built.binaries()
    return built.target, Path(file)


@pytest.mark.parametrize(
    ("target", "devices", "codes"),
    [
        ("compute_80", "", "compute_80"),
        ("compute_50", "", "compute_75"),
        ("compute_80", "sm_90 sm_90", "sm_90"),
        ("compute_90a", "sm_90", "sm_90a"),
        ("compute_80", "sm_90 sm_80", "sm_80 sm_90 compute_80"),
        ("compute_80", "sm_120", "compute_80"),
        ("sm_80", "sm_86", "sm_80"),
        ("sm_120", "", "sm_120"),
        ("sm_120", "sm_120", "compute_90"),
    ],
)
def test_a_device_gets_ptx_only_if_it_is_newer_than_the_compiler(target, devices, codes):
    assert code_targets(target, devices.split(), [75, 80, 86, 90]) == codes.split()


def test_a_kernel_for_a_virtual_architecture_is_compiled_for_the_device_that_can_run_it(portable):
    target, file = built_beside(portable, "sm_75", "sm_90")
    assert (target, file.read_bytes()[:4]) == ("sm_90", b"\x7fELF")


def test_each_of_two_architectures_gets_its_machine_code(portable):
    target, file = built_beside(portable, "sm_80", "sm_90")
    members = {member.target: member.contents() for member in fatbin.entries(file.read_bytes())}
    assert (target, *members) == ("compute_80", "sm_80", "sm_90", "compute_80")
    assert members["sm_90"].startswith(b"\x7fELF")
    assert b".target sm_80" in members["compute_80"]


def test_the_nvcc_of_a_wheel_is_used_when_the_path_has_none(tmp_path, monkeypatch):
    nvcc = tmp_path / "nvidia/cu13/bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text("#!/bin/sh\nexit 1\n")
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("NVCC", raising=False)
    with pytest.raises(muster.Unavailable, match=str(nvcc)):
        NvccCompiler("sm_80")


def test_a_library_loads_the_runtime_of_the_toolkit_that_built_it(tmp_path):
    source = tmp_path / "k.cu"
    source.write_text('extern "C" int version() { int v = 0; cudaRuntimeGetVersion(&v); return v; }\n')
    NvccCompiler("sm_80").compile(muster.Source(str(source)), tmp_path / "k.so")
    assert ctypes.CDLL(tmp_path / "k.so").version() >= 12000


@pytest.mark.gpu
def test_a_source_for_a_virtual_architecture_passes_alone_and_as_a_fatbin(tmp_path, portable):
    devices = muster.Manifest().devices
    present = devices.of(devices.backends["cuda"])[0].target
    _, file = built_beside(portable, present, "sm_86" if present == "sm_80" else "sm_80")
    packed = entry(str(shutil.copy(file, tmp_path))) | {"name": "packed"}
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, portable, packed), "--level", "quick")
    assert run.verdicts == {"gemm": "passed", "packed": "passed"}, run.text
