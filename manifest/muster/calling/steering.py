"""The environment and the Python packages under which a winner was checked, and whether they still hold.

A program's environment has little in common with that of `muster select`. So, unlike a sweep, a selection
counts only the variables that it has cause to suspect.
"""

import ctypes
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from muster.binaries.library import C_RUNTIME, is_standard
from muster.digests import file_digest
from muster.launch.environment import hash_of, hashed_variables, is_like_the_jobs
from muster.launch.linkage import library_at, preloaded
from muster.launch.opened_files import OpenedFiles
from muster.launch.variable_names import mentions
from muster.model.instance import Instance
from muster.model.steps import CallStep
from muster.model.targets import vendor_of

#: Launchers, images and frameworks set these. They say where work runs and what is logged, but not what runs.
_OF_THE_DEPLOYMENT = re.compile(
    r"(BLIS|GOTO|MKL|NUMBA|NUMEXPR|OPENBLAS|RAYON|TBB)_NUM_THREADS"
    r"|(G?OMP|KMP|NCCL|GLOO|UCX|TORCHELASTIC|TORCH_NCCL|MALLOC|LD)_\w+|\w*(LOG_?LEVEL|VERBOSE)"
    r"|CUDA_(CACHE_\w+|DEVICE_(ORDER|MAX_\w+)|LAUNCH_BLOCKING|MODULE_\w*LOADING|MPS_\w+|INJECTION\w+)"
    r"|(CUDA|CUDNN|CUBLAS\w*|CUSPARSE\w*|MKL|ROCM)_VERSION|\w*(CUDA|HIP|PYTORCH)_ALLOC_CONF|NVTX_\w+"
)
#: These have a driver run other code.
_OF_VENDOR = {"nvidia": ("CUDA_FORCE_",), "amd": ("HSA_OVERRIDE_",)}
_OF_CUBLAS = ("CUBLAS", "CUSPARSE", "NVIDIA_TF32_OVERRIDE")
#: A Python step may reach any of these libraries through a package, whose files are not searched.
_OF_PYTHON = {
    None: ("BLIS_", "DNNL_", "MKL_", "ONEDNN_", "OPENBLAS_", "ATEN_CPU_CAPABILITY"),
    "nvidia": (*_OF_CUBLAS, "CUPY_TF32", "TORCH_ALLOW_TF32", "TORCH_BLAS_", "TRITON_F32_DEFAULT"),
    "amd": ("HIPBLASLT_", "ROCBLAS_", "TENSILE_", "TORCH_BLAS_", "PYTORCH_TUNABLEOP_"),
}


class Steering(Struct, frozen=True):
    """Values may be secret, so only their hash is kept."""

    #: The variables that were set and may steer it.
    variables: tuple[str, ...]
    values: str
    #: The digests of the preloaded libraries that replace a function which it calls.
    preloaded: tuple[str, ...] = ()
    #: The name and version of each installed package that its Python steps import.
    packages: tuple[tuple[str, str], ...] = ()

    @classmethod
    def here(
        cls, built: Instance, places: Sequence[str], opened: OpenedFiles, packages: Iterable[str] = ()
    ) -> "Steering":
        """`places` are the instance's binaries, linked libraries and Python modules, as they are now."""
        found = opened.found(places)
        # Those that lead to its files may move along with them, since the files' bytes are compared.
        moving = dict(OpenedFiles.here(((path, "") for path in found), ()).variables)
        variables = {
            name: own for name, own in hashed_variables().items() if not _OF_THE_DEPLOYMENT.fullmatch(name)
        }
        names = _suspected(built, files := [*places, *found], variables)
        values = hash_of([name in moving or variables[name] for name in names])
        return cls(tuple(names), values, _replacing(files), tuple((own, _version(own)) for own in packages))

    def change(self, built: Instance, places: Sequence[str], opened: OpenedFiles) -> str:
        """A phrase for what is no longer as it was, or ""."""
        now = self.here(built, places, opened, dict(self.packages))
        for (name, old), (_, new) in zip(self.packages, now.packages, strict=True):
            if old != new:
                return f"it was checked with {name} {old}, and this Python has {new}"
        for name in sorted(set(self.variables) ^ set(now.variables)):
            state = "set" if name in self.variables else "not set"
            return f"the variable {name}, which may steer it, was {state} when it was checked"
        if self.values != now.values:
            return f"{' or '.join(self.variables)}, which may steer it, had another value when it was checked"
        if self.preloaded != now.preloaded:
            return (
                "the preloaded libraries that replace its functions are not those with which it was checked"
            )
        return ""


def reads_environment(built: Instance, places: Iterable[str], opened: OpenedFiles) -> bool:
    """Whether a variable that is set between two calls may steer the second."""
    files = (*(places := list(places)), *opened.found(places))
    return _has_python(built) or any(mentions(file, ()).is_reader for file in files)


def _has_python(built: Instance) -> bool:
    return CallStep in map(type, built.all_steps())


def _suspected(built: Instance, files: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    vendor = vendor_of(built.target)
    prefixes: tuple[str, ...] = _OF_VENDOR.get(vendor or "", ())
    if _has_python(built):
        prefixes += _OF_PYTHON.get(vendor, ())
    if any(Path(file).name.startswith(("libcublas", "libcusparse")) for file in files):
        prefixes += _OF_CUBLAS
    own = [file for file in files if not mentions(file, ()).is_runtime]
    has_reader = any(mentions(file, ()).is_reader for file in own)
    found = [mentions(file, tuple(variables)) for file in own] if has_reader else []
    named, are_hidden = frozenset().union(*(m.names for m in found)), any(m.hides_names for m in found)
    return [
        name
        for name, hashed in variables.items()
        if name in named or name.startswith(prefixes) or (are_hidden and not is_like_the_jobs(name, hashed))
    ]


def _replacing(files: Iterable[str]) -> tuple[str, ...]:
    """Allocators and tracers replace only the C library's functions, which compute nothing."""
    if not (libraries := [(file, found) for file in preloaded() if (found := library_at(file))]):
        return ()
    libc, own = ctypes.CDLL("libc.so.6"), set(map(os.path.realpath, files))
    imports = {
        symbol
        for file in own
        if (found := library_at(file)) and not C_RUNTIME.fullmatch(found.soname)
        for symbol in found.imports
        if not is_standard(symbol) and not symbol.startswith(("_Unwind_", "__cxa_", "__gxx_"))
    }
    return tuple(
        file_digest(file)
        for file, found in libraries
        if file not in own
        and not C_RUNTIME.fullmatch(found.soname)
        and any(not hasattr(libc, symbol) for symbol in imports & (found.exports or frozenset()))
    )


def _version(package: str) -> str:
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name=package)), "none")
