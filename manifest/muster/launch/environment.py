"""The environment variables that may steer an instance: those that its files name, and its driver's."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from muster.binaries.library import opened
from muster.digests import Version, file_version
from muster.errors import MusterError
from muster.model.targets import vendor_of

#: These differ from job to job. What they lead to is compared instead: the files, and the device's model.
_OF_THE_JOB = re.compile(
    r"_|CI|HOME|HOSTNAME|LANG|LANGUAGE|LOGNAME|(OLD)?PWD|(LD_LIBRARY_|PYTHON)?PATH|SHELL|SHLVL|TERM|TE?MP(DIR)?"
    r"|TZ|USER|\w+_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|CUDA_(HOME|PATH|CACHE_PATH)|(HIP|ROCM)_(HOME|PATH)"
    r"|(BUILDKITE|CI|GIT|GITHUB|LC|MUSTER|PYTEST|RUNNER|SLURM|SSH|XDG)_.*"
    r"|(BUILD|JOB|NODE)_(ID|NAME|NUMBER|TAG|URL)|WORKSPACE"
)
#: So does the path of a log, as in `CUBLASLT_LOG_FILE=/tmp/job7.log`.
_LOG = re.compile(r"(\w+_)?LOG(_?(FILE|DIR|PATH|DEST)\w*)?=/")
#: The loader and the drivers are none of an instance's files, and oneDNN puts its names together as it runs.
_OF_ALL = ("LD_PRELOAD", "LD_AUDIT", "GLIBC_TUNABLES", "DNNL_", "ONEDNN_")
_OF_VENDOR = {"nvidia": ("CUDA_", "NVIDIA_", "CUBLAS"), "amd": ("AMD_", "GPU_", "HIP", "HSA_", "ROC")}
#: Code, and a file of any other kind, is searched up to this size. Constants are searched at any.
_MOST_BYTES = 16 << 20
#: A compiler may build a `std::string` from pieces of these sizes: a constant, or an operand in the code.
_CONSTANT_BYTES, _OPERAND_BYTES = 16, 8


def hashed_environment() -> dict[str, str]:
    """A hash of the value of each of this process's variables, apart from those that describe the job."""
    return {
        name: hashlib.sha256(os.fsencode(value)).hexdigest()
        for name, value in sorted(os.environ.items())
        if name and not _OF_THE_JOB.fullmatch(name) and not _LOG.match(f"{name}={value}")
    }


def steering(environment: Mapping[str, str], files: Iterable[str], target: str = "host") -> str:
    """One hash of those variables of a hashed environment that may steer the code in some files."""
    names, prefixes = tuple(environment), _OF_ALL + _OF_VENDOR.get(vendor_of(target) or "", ())
    named = {name for file in files for name in _named_in(file, file_version(file), names)}
    counted = [(name, environment[name]) for name in names if name in named or name.startswith(prefixes)]
    return hashlib.sha256(ascii(counted).encode()).hexdigest()[:24]


@lru_cache(maxsize=65536)
def _named_in(path: str, version: Version | None, names: tuple[str, ...]) -> tuple[str, ...]:
    constants, code = _contents(Path(path)) if version else (b"", b"")

    def is_named(name: bytes) -> bool:
        if len(name) >= _OPERAND_BYTES and name[:_OPERAND_BYTES] in code:
            return True
        if name[:_CONSTANT_BYTES] not in constants:
            return False
        # Anything may come before it, since a linker lets a string share the end of a longer one.
        return len(name) >= _CONSTANT_BYTES or bool(re.search(re.escape(name) + rb"(?![A-Z\d_])", constants))

    return tuple(name for name in names if is_named(os.fsencode(name)))


def _contents(path: Path) -> tuple[bytes, bytes]:
    """A file's constants and its code. All of a script, or of a binary without sections, is constants."""
    try:
        with opened(path) as image:
            if sections := image.sections:
                constants = b"\0".join(image.read(sections.get(name)) for name in (".rodata", ".data"))
                code = sections.get(".text")
                return constants, image.read(code) if code and code.size <= _MOST_BYTES else b""
        return path.read_bytes(), b""
    except MusterError:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES), b""
