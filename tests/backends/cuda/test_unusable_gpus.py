"""Telling a GPU that cannot be used from no GPU, on made-up machines and with a mock of NVIDIA's driver."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import muster
from muster.devices import presence
from muster_cuda import CudaBackend, discovery
from muster_hip import HipBackend
from support import commands

H100, KEPLER, NVIDIA_AUDIO = (
    (0x10DE, 0x2330, 0x030200),
    (0x10DE, 0x128B, 0x030000),
    (0x10DE, 0x22BA, 0x040300),
)
MI300, RYZEN = (0x1002, 0x74A1, 0x120000), (0x1002, 0x164E, 0x030000)
VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine with neither vendor's software. Returns why each backend finds its GPU unusable, if so."""
    monkeypatch.setattr(presence, "_ROOT", tmp_path)
    monkeypatch.setattr(discovery, "_LIBRARY", "no-such-driver.so")
    monkeypatch.setattr(discovery, "library", discovery.library.__wrapped__)
    monkeypatch.setitem(sys.modules, "hip", None)
    for variable in VARIABLES:
        monkeypatch.delenv(variable, raising=False)

    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def machine(cards=(), nodes=(), dev="devtmpfs", driver=None, **variables):
        write("proc/self/mounts", f"proc /proc proc rw 0 0\nnone /dev {dev} rw 0 0\n")
        for slot, card in enumerate(cards):
            for name, value in zip(("vendor", "device", "class"), card, strict=True):
                write(f"sys/bus/pci/devices/{slot}/{name}", f"{value:#06x}\n")
            if driver:
                (tmp_path / f"sys/bus/pci/devices/{slot}/driver").symlink_to(f"../../drivers/{driver}")
        for node in nodes:
            write(f"dev/{node}", "")
        for variable, value in variables.items():
            monkeypatch.setenv(variable, value)
        unusable = {}
        for backend in (CudaBackend(), HipBackend()):
            with pytest.raises(muster.Unavailable) as raised:
                backend.devices()
            if raised.type is muster.Unusable:
                unusable[backend.name] = str(raised.value)
        return unusable

    return machine


@pytest.mark.parametrize(
    ("described", "unusable"),
    [
        ({}, []),
        ({"cards": [H100, MI300]}, ["cuda", "hip"]),
        ({"cards": [H100], "driver": "nouveau"}, ["cuda"]),
        ({"cards": [H100, MI300], "driver": "vfio-pci"}, []),
        ({"cards": [H100, MI300], "dev": "tmpfs"}, []),
        ({"cards": [H100, MI300], "dev": "tmpfs", "nodes": ["nvidia3"]}, ["cuda"]),
        ({"dev": "tmpfs", "nodes": ["kfd", "nvidiactl"]}, ["hip"]),
        ({"cards": [KEPLER, NVIDIA_AUDIO, RYZEN], "nodes": ["kfd", "nvidia0"]}, []),
        ({"cards": [RYZEN, MI300], "nodes": ["kfd"]}, ["hip"]),
        ({"cards": [H100, MI300], "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}, []),
        ({"cards": [H100, MI300], "CUDA_VISIBLE_DEVICES": "99", "ROCR_VISIBLE_DEVICES": ""}, []),
        (
            {"cards": [H100, MI300], "CUDA_VISIBLE_DEVICES": "GPU-8a", "HIP_VISIBLE_DEVICES": "0"},
            ["cuda", "hip"],
        ),
    ],
)
def test_only_a_gpu_that_this_process_is_meant_to_use_is_unusable(machine, described, unusable):
    assert list(machine(**described)) == unusable


@pytest.mark.parametrize(("number", "is_unusable"), [(errno.EACCES, True), (errno.EPERM, False)])
def test_a_node_that_a_cgroup_withholds_is_no_gpu_but_a_closed_one_is(
    machine, monkeypatch, number, is_unusable
):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    with monkeypatch.context() as patch:
        patch.setattr(os, "access", lambda *_: False)
        patch.setattr(os, "open", refuse)
        unusable = machine([H100], ["nvidia0"])
    assert ["may not open" in reason for reason in unusable.values()] == [True] * is_unusable


@pytest.fixture
def driver(tmp_path, monkeypatch):
    """The variables that give a process the mock driver, and a release of cuda-bindings."""
    source = Path(__file__).with_name("old_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", tmp_path / "libcuda.so.1"], check=True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def driver(api, bindings="13.0.3", init=0, count=1):
        (installed := tmp_path / f"cuda_bindings-{bindings}.dist-info").mkdir()
        (installed / "METADATA").write_text(f"Name: cuda-bindings\nVersion: {bindings}\n")
        paths = dict.fromkeys(("LD_LIBRARY_PATH", "PYTHONPATH"), str(tmp_path))
        return paths | {"API": str(api), "INIT": str(init), "COUNT": str(count)}

    return driver


def python(code, env):
    result = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True
    )
    return (result.stdout + result.stderr).splitlines()[-1]


@pytest.mark.parametrize(
    ("described", "prelude", "answer"),
    [
        ((12020, "12.9.4"), "", "sm_90"),
        ((13000, "12.9.4"), "", "sm_90"),
        ((13000, "13.5.1"), "", "sm_90"),
        ((11080, "12.9.4"), "", "Unusable: the NVIDIA driver (CUDA 11.8) is too old; install driver 525"),
        (
            (12080,),
            "sys.modules['cuda'] = None",
            "Unusable: cuda-python is not installed; install Muster's `cuda12`",
        ),
        ((13000, "13.0.3", 803), "", "Unusable: the NVIDIA driver has no usable GPU: error 803"),
        ((13000, "13.0.3", 803), "os.environ['CUDA_VISIBLE_DEVICES'] = ''", "Unavailable: "),
    ],
)
def test_the_driver_is_held_against_the_bindings(driver, described, prelude, answer):
    code = f"import os, sys, muster_cuda\n{prelude}\nprint(muster_cuda.CudaBackend().devices()[0].target)"
    assert answer in python(code, driver(*described))


@pytest.mark.parametrize(("count", "index", "made"), [(1, None, ["0"]), (2, None, []), (2, 1, ["1"])])
def test_warming_up_makes_no_context_on_a_gpu_that_may_not_be_wanted(driver, count, index, made):
    code = f"from muster_cuda import discovery\ndiscovery.warm_up({index}).join()\nprint('done')"
    assert python(code, driver(13000, count=count)).split() == [*made, "done"]


CALL = """
import ctypes, numpy, muster
from support.callable import capsule_address, entries

class OnGpu:
    def __dlpack__(self, stream=None):
        capsule = numpy.ones((4, 4), "f4").__dlpack__()
        ctypes.c_int.from_address(capsule_address(capsule, b"dltensor") + 8).value = 2
        return capsule

    def __dlpack_device__(self):
        return 2, 0

muster.Caller(muster.define(**entries("sm_90")[0]))(OnGpu(), OnGpu(), out=OnGpu())
"""


def test_sweep_bench_and_a_caller_say_what_to_install_beside_an_old_driver(driver, tmp_path):
    env = driver(12080)
    advice = (
        "the NVIDIA driver (CUDA 12.8) is too old for cuda-bindings 13; "
        "install Muster's `cuda12` extra, or driver 580 or later"
    )
    pack = commands.write_pack(tmp_path, commands.gemm(target="sm_90"))
    for command in ("sweep", "bench"):
        sizes = ("--m", 8, "--n", 8, "--k", 8)
        result = commands.muster(command, "--pack", pack, *sizes, "--run", tmp_path / command, env=env)
        assert result.returncode != 0
        assert advice in " ".join((result.stdout + result.stderr).split()), result.stdout + result.stderr
    env["PYTHONPATH"] += f"{os.pathsep}{commands.ROOT / 'tests'}"
    assert python(CALL, env).endswith(advice)


def test_bindings_for_cuda_12_get_its_nvrtc_though_a_newer_one_is_installed(driver, tmp_path):
    (wheel := tmp_path / "nvidia/cuda_nvrtc/lib").mkdir(parents=True)
    command = ["cc", "-shared", "-xc", "-", "-Wl,-soname,libnvrtc.so.12", "-o", wheel / "libnvrtc.so.12"]
    subprocess.run(command, input=b"int nvrtcVersion;", check=True)
    code = (
        "import muster_cuda.bindings, cuda.pathfinder; muster_cuda.bindings.load_nvrtc()\n"
        "print(cuda.pathfinder.load_nvidia_dynamic_lib('nvrtc').abs_path)"
    )
    assert python(code, driver(12080, "12.9.4")) == str(wheel / "libnvrtc.so.12")
