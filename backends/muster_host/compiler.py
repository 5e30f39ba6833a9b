"""Building host kernels with $CXX."""

import os
import shlex
import subprocess
from pathlib import Path

import muster

_FLAGS = ("-x", "c++", "-std=c++17", "-O2", "-fPIC", "-shared", "-fno-strict-aliasing", "-fno-math-errno")


class HostCompiler(muster.Compiler):
    suffix = ".so"

    def __init__(self) -> None:
        self._command = shlex.split(os.environ.get("CXX") or "c++")
        try:
            version = subprocess.run([*self._command, "--version"], capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            command = shlex.join(self._command)
            raise muster.Unavailable(
                f"`{command}` does not run; install a C++ compiler, or set CXX"
            ) from None
        self.identity = repr((self._command, version, _FLAGS, os.uname().machine))

    def compile(self, source: muster.Source, output: Path) -> None:
        defines = [f"-D{name}={value}" for name, value in source.defines]
        command = [*self._command, *_FLAGS, *defines, source.path, "-o", str(output)]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if result.returncode:
            raise muster.BuildError(f"{source.path} did not compile:\n{result.stderr[:4000].rstrip()}")
