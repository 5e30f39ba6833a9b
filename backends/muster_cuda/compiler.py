"""Building cubins with NVRTC, which needs no GPU."""

from pathlib import Path

from cuda.bindings import nvrtc

import muster


class NvrtcCompiler(muster.Compiler):
    def __init__(self, target: str) -> None:
        try:
            _, *version = nvrtc.nvrtcVersion()
        except Exception:  # cuda-python's error for a missing libnvrtc differs between its releases.
            raise muster.Unavailable("NVRTC is not installed; install Muster's `cuda` extra") from None
        self._target = target
        self.suffix = ".ptx" if target.startswith("compute_") else ".cubin"
        self._flags = [f"--gpu-architecture={target}", "--std=c++17", "-lineinfo"]
        self.identity = repr(("nvrtc", version, self._flags))

    def for_libraries(self) -> muster.Compiler:
        from muster_cuda.nvcc import NvccCompiler

        return NvccCompiler(self._target)

    def compile(self, source: muster.Source, output: Path) -> None:
        path = Path(source.path)
        try:
            text = path.read_bytes()
        except OSError as error:
            raise muster.BuildError(f"{path}: {error.strerror}") from None
        flags = [*self._flags, f"-I{path.parent}", *(f"-D{name}={value}" for name, value in source.defines)]
        _, program = nvrtc.nvrtcCreateProgram(text, bytes(path), 0, [], [])
        try:
            (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
            if status:
                log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise muster.BuildError(f"{path} did not compile ({status.name}):\n{log[:4000].rstrip()}")
            is_text = self.suffix == ".ptx"
            output.write_bytes(_fetch(program, "PTX").rstrip(b"\0") if is_text else _fetch(program, "CUBIN"))
        finally:
            nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: object, what: str) -> bytes:
    _, size = getattr(nvrtc, f"nvrtcGet{what}Size")(program)
    buffer = bytearray(size)
    getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
    return bytes(buffer)
