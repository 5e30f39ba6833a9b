"""Building the shared objects of `library` steps with nvcc."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import muster

_FLAGS = (
    *("-x", "cu", "-std=c++17", "-O1", "--expt-relaxed-constexpr", "-shared", "-Xcompiler=-fPIC"),
    # Libraries share one runtime, which starts once, and none of their other symbols.
    *("--cudart=shared", "-Xlinker=-Bsymbolic,--strip-all", "-Xcompiler=-fno-gnu-unique"),
)
#: Compiling templates spends a fifth of its time on page faults, unless malloc asks for huge pages.
_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_OLDEST_ARCHITECTURE = 75


class NvccCompiler(muster.Compiler):
    suffix = ".so"

    def __init__(self, target: str) -> None:
        command = os.environ.get("NVCC") or "nvcc"
        self._nvcc = shutil.which(command) or command
        try:
            version = subprocess.run([self._nvcc, "--version"], capture_output=True, check=True).stdout
        except (OSError, subprocess.CalledProcessError):
            raise muster.Unavailable(
                f"`{command}` does not run; install the CUDA toolkit, or set NVCC"
            ) from None
        kind, _, number = target.partition("_")
        if kind == "compute" and number.isdecimal():
            number = str(max(int(number), _OLDEST_ARCHITECTURE))
        self._flags = [*_FLAGS, f"-gencode=arch=compute_{number},code={kind}_{number}"]
        self.identity = repr((version, self._flags, os.uname().machine))

    def compile(self, source: muster.Source, output: Path) -> None:
        runtime = Path(self._nvcc).resolve().parents[1] / "lib64"
        with tempfile.TemporaryDirectory() as folder:
            # nvcc would split a -D at its commas.
            macros = Path(folder) / "defines.h"
            macros.write_text("".join(f"#define {name} {value}\n" for name, value in source.defines), "utf-8")
            command = [
                *(self._nvcc, *self._flags, f"-I{Path(source.path).parent}", "-include", str(macros)),
                *(f"-Xlinker=-rpath={runtime}", source.path, "-o", str(output)),
            ]
            environment = _ENVIRONMENT | os.environ | {"TMPDIR": folder}
            result = subprocess.run(
                command, capture_output=True, text=True, errors="replace", env=environment, check=False
            )
        if result.returncode:
            raise muster.BuildError(f"{source.path} did not compile:\n{result.stderr[:4000].rstrip()}")
