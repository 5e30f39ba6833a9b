"""The system programs that some tests need. `ci/install-tools` installs them."""

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

import amd_rig

_NVCC_WHEEL = Path(sysconfig.get_path("purelib"), "nvidia/cu13/bin")
PATH = os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"], str(_NVCC_WHEEL)))


def need(*names):
    """Each program's path. Without one of them, the test skips."""
    # A server lies in the sbin beside a bin, which only root has on the PATH.
    beside = [
        str(Path(folder).with_name("sbin")) for folder in PATH.split(os.pathsep) if folder.endswith("/bin")
    ]
    found = {name: shutil.which(name, path=os.pathsep.join((PATH, *beside))) for name in names}
    if missing := [name for name, path in found.items() if not path]:
        pytest.skip(f"needs {', '.join(missing)} on the PATH")
    return list(found.values())


def need_simulated_devices():
    need("g++")
    if not amd_rig.is_installed():
        pytest.skip("needs the ROCm runtime, which ci/install-rocm installs")
