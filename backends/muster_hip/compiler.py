"""Building code objects with the Clang inside ziglang, which needs neither ROCm nor a GPU."""

import os
import tempfile
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import muster
from muster.backends import toolchains

_FLAGS = ("-x", "hip", "--cuda-device-only", "-nogpulib", "-nogpuinc", "-std=c++17", "-O3")


class ClangCompiler(muster.Compiler):
    """Sources get no HIP headers and no device library, only Clang's builtins."""

    suffix = ".hsaco"
    takes_options = True

    def __init__(self, target: str) -> None:
        package = find_spec("ziglang")
        if not (package and package.origin):
            raise muster.Unavailable("ziglang is not installed; install Muster's `hip` extra")
        self._zig = Path(package.origin).with_name("zig")
        self._target = target
        # The oldest version that will do, so that older releases of ROCm load it.
        self._format = f"-mcode-object-version={6 if 'generic' in target else 5}"
        self.identity = repr(("ziglang", version("ziglang"), target, _FLAGS, self._format))
        self.search_paths = toolchains.search_paths(())

    @cached_property
    def _include_folders(self) -> list[str]:
        command = [str(self._zig), "clang", *_FLAGS, "-E", "-v", os.devnull, "-o", "-"]
        return toolchains.include_folders(toolchains.output_of(command))

    def compile(self, source: muster.Source, output: Path) -> muster.Dependencies:
        toolchains.refuse_libraries(source)
        flags = [*_FLAGS, self._format, *(f"-D{name}={value}" for name, value in source.defines)]
        flags += [f"--offload-arch={self._target}", *toolchains.source_flags(source)]
        machine = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={self._target}", self._format]
        with tempfile.TemporaryDirectory(prefix="muster-hip-") as folder:
            assembly, code, rules = (Path(folder, f"kernel.{suffix}") for suffix in "sod")
            # For device code, the driver ignores -MD.
            listing = f"-Wp,-dependency-file,{rules},-MT,module,-sys-header-deps"
            # Three steps, because this Clang cannot start a linker itself.
            self._run(source, "clang", *flags, listing, "-S", source.path, "-o", assembly)
            self._run(source, "clang", *machine, "-c", assembly, "-o", code)
            self._run(source, "ld.lld", "-shared", "--no-undefined", code, "-o", output)
            headers = toolchains.prerequisites(os.fsdecode(rules.read_bytes()))
        return muster.Dependencies(headers=headers, include_folders=self._include_folders)

    def _run(self, source: muster.Source, *arguments: str | Path) -> None:
        toolchains.run(source, [str(self._zig), *map(str, arguments)], {}, f" for {self._target}")
