"""The simulated device's compiler, which is the host's. A .sim file is C++."""

import os
import subprocess
import tempfile
from pathlib import Path

import muster
from muster.backends import toolchains

_COMMAND = ("c++", "-x", "c++", "-std=c++17", "-O1", "-fno-strict-aliasing", "-fPIC", "-shared")


class SimulatorCompiler(muster.Compiler):
    suffix = ".so"
    takes_options = True

    def __init__(self) -> None:
        try:
            self.identity = repr((toolchains.version_of(["c++"]), _COMMAND))
        except (OSError, subprocess.CalledProcessError):
            raise muster.Unavailable("`c++` does not run; install a C++ compiler") from None
        self.search_paths = toolchains.search_paths(_COMMAND)

    def compile(self, source: muster.Source, output: Path) -> muster.Dependencies:
        if not source.path.endswith(".sim"):  # Muster then uses the NumPy checker.
            raise muster.BuildError(f"{source.path} is not a .sim file")
        toolchains.refuse_libraries(source)
        defines = [f"-D{name}={value}" for name, value in source.defines]
        with tempfile.TemporaryDirectory() as folder:
            rules = Path(folder, "rules.d")
            listing = ["-MD", "-MT", "module", "-MF", str(rules)]
            command = [*_COMMAND, *defines, *listing, source.path, *toolchains.source_flags(source)]
            toolchains.run(source, [*command, "-o", str(output)], {})
            headers = toolchains.prerequisites(os.fsdecode(rules.read_bytes()))
        log = toolchains.output_of([*_COMMAND, "-E", "-v", os.devnull])
        return muster.Dependencies(headers=headers, include_folders=toolchains.include_folders(log))
