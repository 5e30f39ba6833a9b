import json
import os
import struct
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import pytest
import zstandard

import amd_rig
import muster
from amd_rig.remote import SimulatedDevice
from muster_hip import HipBackend
from support.commands import report_of
from support.programs import need_simulated_devices

KERNELS = Path(__file__).with_name("kernels")


@pytest.fixture(scope="session")
def rocm():
    need_simulated_devices()
    return amd_rig.ROCM


@pytest.fixture(scope="session")
def simulated(rocm):
    """Each target's simulated device."""
    devices = {target: SimulatedDevice(target) for target in amd_rig.TARGETS}
    yield devices
    for device in devices.values():
        device.close()


@pytest.fixture(params=amd_rig.TARGETS)
def device(request, simulated):
    return simulated[request.param]


@pytest.fixture(scope="session")
def compile_for(tmp_path_factory):
    """Compiles a source, by default one in kernels/, and returns the code object's path."""
    built = {}

    def compile_for(target, source, **defines):
        source = muster.Source(str(KERNELS / source), tuple(defines.items()))
        if (target, source) not in built:
            output = tmp_path_factory.mktemp("hsaco") / f"{Path(source.path).stem}.hsaco"
            HipBackend().compiler(target).compile(source, output)
            built[target, source] = str(output)
        return built[target, source]

    return compile_for


@pytest.fixture
def command(rocm, tmp_path):
    """Runs `muster` with a target's simulated device."""

    def command(target, *arguments, **variables):
        return subprocess.run(
            [sys.executable, "-m", "muster", *map(str, arguments)],
            env=os.environ | amd_rig.environment(target) | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=False,
        )

    return command


@pytest.fixture
def sweep(command, tmp_path):
    """Sweeps on a simulated device. Returns the exit status, each instance's report, and the opcodes run."""

    def sweep(target, *arguments, instances=None):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        if instances:
            (folder / "pack.json").write_text(
                json.dumps({"muster": 1, "name": "test", "instances": instances})
            )
            arguments = ("--pack", folder / "pack.json", *arguments)
        (log := folder / "opcodes").touch()
        # A loaded machine may interpret slowly, and that is no hang.
        options = ("--run", folder / "run", "--timeout", 120)
        result = command(target, "sweep", *arguments, *options, AMD_RIG_OPCODE_LOG=str(log))
        print(result.stdout, result.stderr)
        report = report_of(folder / "run")
        by_name = {instance["name"]: instance for instance in report["instances"]}
        return result.returncode, by_name, set(log.read_text().split())

    return sweep


@pytest.fixture
def make_bundle(tmp_path):
    """Writes an offload bundle of {target: bytes}. With a version, it is compressed."""

    def make_bundle(members, version=None, method="zstd"):
        entries = {b"host-x86_64-unknown-linux-gnu-": b""}
        entries |= {f"hipv4-amdgcn-amd-amdhsa--{target}".encode(): code for target, code in members.items()}
        data = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries))
        offset = len(data) + sum(24 + len(name) for name in entries)
        for name, code in entries.items():
            data += struct.pack("<QQQ", offset, len(code), len(name)) + name
            offset += len(code)
        data += b"".join(entries.values())
        if version:
            payload = {"zlib": zlib, "zstd": zstandard}[method].compress(data)
            sizes = {
                1: struct.pack("<I", len(data)),
                2: struct.pack("<II", 24 + len(payload), len(data)),
                3: struct.pack("<QQ", 32 + len(payload), len(data)),
            }
            data = (
                b"CCOB" + struct.pack("<HH", version, method == "zstd") + sizes[version] + bytes(8) + payload
            )
        (tmp_path / "bundle.co").write_bytes(data)
        return tmp_path / "bundle.co"

    return make_bundle
