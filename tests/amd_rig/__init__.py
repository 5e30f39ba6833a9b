"""Simulated AMD devices, under the real ROCm runtime. docs/targets.md says what they model.

One library, preloaded into a process, stands in for the kernel driver (driver/) and interprets the
machine code that the runtime dispatches (gpu/). `ci/amd-simulate TARGET COMMAND...` runs a command on it.
"""

import fcntl
import hashlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from amd_rig import topology

TARGETS = tuple(topology.GPUS)
LANES = {target: gpu["wave_front_size"] for target, gpu in topology.GPUS.items()}
#: Those in gpu/matrix.cpp. Tests hold each against AMD's tables, and hold our kernels to this list.
MATRIX_OPCODES = {
    "gfx942": (
        "v_mfma_f64_16x16x4_f64",
        *("v_mfma_f32_16x16x4_f32", "v_mfma_f32_32x32x2_f32"),
        *("v_mfma_f32_16x16x8_xf32", "v_mfma_f32_32x32x4_xf32"),
        *("v_mfma_f32_16x16x16_f16", "v_mfma_f32_32x32x8_f16"),
        *("v_mfma_f32_16x16x16_bf16", "v_mfma_f32_32x32x8_bf16"),
        *("v_mfma_f32_16x16x32_fp8_fp8", "v_mfma_f32_32x32x16_fp8_fp8"),
        *("v_mfma_f32_16x16x32_bf8_bf8", "v_mfma_f32_32x32x16_bf8_bf8"),
        *("v_mfma_i32_16x16x32_i8", "v_mfma_i32_32x32x16_i8"),
    ),
    "gfx1201": (
        *("v_wmma_f32_16x16x16_f16", "v_wmma_f32_16x16x16_bf16"),
        *("v_wmma_f32_16x16x16_fp8_fp8", "v_wmma_f32_16x16x16_bf8_bf8"),
        "v_wmma_i32_16x16x16_iu8",
    ),
}

_SOURCES = Path(__file__).parent
_CACHE = _SOURCES.parents[1] / ".rocm_cache"
ROCM = _CACHE / "runtime"
_FLAGS = (
    *("-std=c++20", "-O2", "-march=native", "-fPIC", "-fvect-cost-model=dynamic"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fwrapv", "-U_FORTIFY_SOURCE"),
)


def is_installed() -> bool:
    return (ROCM / "installed").exists()


def environment(target: str) -> dict[str, str]:
    """The variables that give a new process one simulated device, and no real one."""
    library = _build()
    return {
        "AMD_RIG_TARGET": target,
        "AMD_RIG_TOPOLOGY": str(library.with_name(target)),
        "ROCM_PATH": str(ROCM),
        # conda-forge's runtime needs its own C++ library, which must get in before NumPy brings the system's.
        "LD_PRELOAD": f"{ROCM}/lib/libstdc++.so.6:{library}",
        "HIP_VISIBLE_DEVICES": "0",
        "ROCR_VISIBLE_DEVICES": "0",
        # The device has no copy engines and no textures.
        "HSA_ENABLE_SDMA": "0",
        "HSA_DISABLE_IMAGE": "1",
    }


def _digest(*paths: Path) -> str:
    return hashlib.sha256(repr((_FLAGS, [path.read_bytes() for path in paths])).encode()).hexdigest()[:16]


@cache
def _build() -> Path:
    headers, sources = sorted(_SOURCES.rglob("*.h")), sorted(_SOURCES.rglob("*.cpp"))
    library = _CACHE / "rig" / _digest(*headers, *sources, Path(topology.__file__)) / "libamd_rig.so"
    library.parent.mkdir(parents=True, exist_ok=True)
    drm = _CACHE / "rig/include/drm"

    def compile_one(source: Path) -> Path:
        output = _CACHE / "rig" / f"{source.stem}-{_digest(*headers, source)}.o"
        if not output.exists():
            _run_compiler(output, "-c", source, f"-I{drm.parent}", f"-I{drm}", f"-I{ROCM}/include")
        return output

    with (_CACHE / "rig/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            if not drm.is_symlink():  # The kernel's headers look for libdrm's under this name.
                drm.parent.mkdir(exist_ok=True)
                drm.symlink_to(os.path.relpath(ROCM / "include/libdrm", drm.parent))
            for target in TARGETS:
                topology.write(library.with_name(target), target)
            with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                _run_compiler(library, "-shared", *pool.map(compile_one, sources))
    return library


def _run_compiler(output: Path, *arguments: str | Path) -> None:
    partial = output.with_suffix(".partial")
    subprocess.run(["g++", *_FLAGS, *arguments, "-o", partial], check=True)
    partial.replace(output)
