"""Building host kernels with $CXX."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

import muster
from muster import toolchains
from muster.backend import Dependencies

_FLAGS = (
    *("-x", "c++", "-std=c++17", "-O2", "-fPIC", "-shared", "-fno-strict-aliasing", "-fno-math-errno"),
    # A module calls its own functions, whatever else the process has loaded.
    "-Wl,-Bsymbolic",
)
#: Without the first, GCC has the modules in a process share the statics of inline functions and templates.
_GCC_FLAGS = ("-fno-gnu-unique", "-fno-canonical-system-headers")
_RULE = re.compile("^module:.*", re.M)


class HostCompiler(muster.Compiler):
    suffix = ".so"

    def __init__(self) -> None:
        self._command = command = shlex.split(os.environ.get("CXX", "")) or ["c++"]
        try:
            version = toolchains.version_of(command)
            if any(word.endswith("=native") for word in command):
                version += sorted(self._ask("-E", "-dM").splitlines())
        except (OSError, subprocess.CalledProcessError):
            raise muster.Unavailable(
                f"`{shlex.join(command)}` does not run; install a C++ compiler, or set CXX"
            ) from None
        options = [*command[1:], *os.environ.get("CCC_OVERRIDE_OPTIONS", "").split()]
        flags = [*toolchains.pathless(options), *toolchains.scripts(command), *_FLAGS, *_GCC_FLAGS]
        self.identity = repr((version, flags, os.uname().machine))
        self.search_paths = toolchains.search_paths([str(shutil.which(command[0])), *options])
        self.runtime_paths = toolchains.runtime_paths(options)

    def _ask(self, *flags: str) -> str:
        return toolchains.output_of([*self._command, *flags, "-x", "c++", os.devnull])

    @cached_property
    def _is_gcc(self) -> bool:
        try:
            self._ask("-fsyntax-only", "-Werror", *_GCC_FLAGS)
        except subprocess.CalledProcessError:
            return False
        return True

    @cached_property
    def _folders(self) -> tuple[list[str], list[str]]:
        try:
            includes, libraries = self._ask("-E", "-v"), self._ask("-###", "-shared")
        except subprocess.CalledProcessError as error:
            log = error.output.decode(errors="replace")[-2000:].rstrip()
            raise muster.BuildError(f"`{shlex.join(self._command)}` did not list its paths:\n{log}") from None
        return toolchains.include_folders(includes), toolchains.library_folders(libraries)

    def compile(self, source: muster.Source, output: Path) -> Dependencies:
        defines = [f"-D{name}={value}" for name, value in source.defines]
        with tempfile.TemporaryDirectory(prefix="muster-host-") as folder:
            assembled = Path(folder, "assembler.d")
            command = [
                *(*self._command, *_FLAGS, *defines, f"-I{Path(source.path).parent}"),
                *((*_GCC_FLAGS, f"-Wa,--MD,{assembled}") if self._is_gcc else ()),
                *("-MD", "-MT", "module", "-MF", "-", "-Wl,-t,-t", source.path, "-o", str(output)),
            ]
            # A rule for each source, of which $CXX may add some, and then the linker's trace.
            printed = toolchains.run(source, command, {"TMPDIR": folder}).replace("\\\n", " ")
            headers = toolchains.prerequisites("\n".join(_RULE.findall(printed)))
            trace = _RULE.sub("", printed)
            if not headers:
                raise muster.BuildError(f"`{shlex.join(self._command)}` did not list its headers for -MD")
            if assembled.exists():  # The assembler lists what `.incbin` reads, and the source's bare name.
                names = toolchains.prerequisites(os.fsdecode(assembled.read_bytes()))
                trace += "\n".join(name for name in names if name != Path(source.path).name)
            linked = toolchains.linked(trace, folder)
        includes, libraries = self._folders
        return Dependencies(
            headers=headers, include_folders=includes, linked=linked, library_folders=libraries
        )
