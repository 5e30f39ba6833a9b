"""Building code objects with the Clang inside ziglang, which needs neither ROCm nor a GPU."""

import subprocess
import tempfile
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import muster

_FLAGS = ("-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", "-std=c++17", "-O3")


class ClangCompiler(muster.Compiler):
    """Sources get no HIP headers and no device library, only Clang's builtins."""

    suffix = ".hsaco"

    def __init__(self, target: str) -> None:
        package = find_spec("ziglang")
        if not (package and package.origin):
            raise muster.Unavailable("ziglang is not installed; install Muster's `hip` extra")
        self._zig = Path(package.origin).with_name("zig")
        self._target = target
        # The oldest version that will do, so that older releases of ROCm load it.
        self._format = f"-mcode-object-version={6 if 'generic' in target else 5}"
        self.identity = repr(("ziglang", version("ziglang"), target, _FLAGS, self._format))

    def compile(self, source: muster.Source, output: Path) -> None:
        flags = [*_FLAGS, self._format, *(f"-D{name}={value}" for name, value in source.defines)]
        machine = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={self._target}", self._format]
        with tempfile.TemporaryDirectory(prefix="muster-hip-") as folder:
            assembly, code = Path(folder, "kernel.s"), Path(folder, "kernel.o")
            # Three steps, because this Clang cannot start a linker itself.
            self._run(
                source, "clang", *flags, f"--offload-arch={self._target}", "-S", source.path, "-o", assembly
            )
            self._run(source, "clang", *machine, "-c", assembly, "-o", code)
            self._run(source, "ld.lld", "-shared", "--no-undefined", code, "-o", output)

    def _run(self, source: muster.Source, *arguments: str | Path) -> None:
        command = [self._zig, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            log = result.stderr[:4000].rstrip()
            raise muster.BuildError(f"{source.path} did not compile for {self._target}:\n{log}")
