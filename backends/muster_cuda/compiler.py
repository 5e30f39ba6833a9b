"""Building cubins with NVRTC, which needs no GPU."""

import codecs
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from cuda.bindings import nvrtc

import muster
from muster.backends import toolchains
from muster_cuda import bindings
from muster_cuda.fatbins import fatbin
from muster_cuda.nvcc import NvccCompiler, code_targets

_FLAGS = ("--std=c++17", "-lineinfo")
#: Headers that NVRTC holds in memory have names that start so.
_BUILT_IN = "__nv_"


class NvrtcCompiler(muster.Compiler):
    takes_options = True

    def __init__(self, target: str, devices: Sequence[str] = ()) -> None:
        try:
            _, *version = nvrtc.nvrtcVersion()
            _, known = nvrtc.nvrtcGetSupportedArchs()
        except Exception:  # cuda-python's error for a missing libnvrtc differs between its releases.
            extra = "cuda12" if bindings.major() == 12 else "cuda"
            raise muster.Unavailable(f"NVRTC is not installed; install Muster's `{extra}` extra") from None
        self._target, self._codes = target, code_targets(target, devices, known)
        if len(self._codes) > 1:
            self.suffix = ".fatbin"
        else:
            self.suffix = ".ptx" if self._codes[0].startswith("compute_") else ".cubin"
        self.identity = repr(("nvrtc", version, self._codes, _FLAGS))

    def for_libraries(self) -> muster.Compiler:
        return NvccCompiler(self._target)

    def for_devices(self, targets: Sequence[str]) -> muster.Compiler:
        return NvrtcCompiler(self._target, targets)

    def compile(self, source: muster.Source, output: Path) -> muster.Dependencies | None:
        toolchains.refuse_libraries(source)
        members, listed = {}, []
        for target in self._codes:
            members[target], names = _compile(source, target)
            listed += names
        output.write_bytes(fatbin(members) if len(members) > 1 else members[self._codes[0]])
        headers = [name for name in listed if not name.startswith(_BUILT_IN)]
        return muster.Dependencies(headers=headers) if listed else None


def _compile(source: muster.Source, target: str) -> tuple[bytes, list[str]]:
    """The code, and the name of each header that was read."""
    path = Path(source.path)
    try:
        text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise muster.BuildError(f"{path}: {error.strerror}") from None
    _, program = nvrtc.nvrtcCreateProgram(text, bytes(path), 0, [], [])
    try:
        with tempfile.TemporaryFile() as listing:
            flags = [
                *(f"--gpu-architecture={target}", *_FLAGS, *toolchains.source_flags(source)),
                *(f"-D{name}={value}" for name, value in source.defines),
                # NVRTC has no -M, but its front end lists the headers that it opens.
                *("-Xcudafe=-H", f"-Xcudafe=--error_output=/proc/self/fd/{listing.fileno()}"),
            ]
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [*map(os.fsencode, flags)])
            names = [os.fsdecode(line.lstrip(b" ")) for line in listing.read().splitlines()]
        if status:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise muster.BuildError(f"{path} did not compile ({status.name}):\n{log[:4000].rstrip()}")
        is_text = target.startswith("compute_")
        return _fetch(program, "PTX").rstrip(b"\0") if is_text else _fetch(program, "CUBIN"), names
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: object, what: str) -> bytes:
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    buffer = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)
