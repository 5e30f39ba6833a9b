"""Building host kernels with $CXX."""

import os
import shlex
import shutil
import subprocess
import tempfile
from functools import cached_property
from pathlib import Path

import muster
from muster.backends import toolchains

_FLAGS = (
    *("-x", "c++", "-std=c++17", "-O2", "-fPIC", "-shared", "-fno-strict-aliasing", "-fno-math-errno"),
    # A module calls its own functions, whatever else the process has loaded.
    "-Wl,-Bsymbolic",
)
#: Without the first, GCC has the modules in a process share the statics of inline functions and templates.
_GCC_FLAGS = ("-fno-gnu-unique", "-fno-canonical-system-headers")
_TRACE = "-Wl,-t,-t"
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".C", ".S")


class HostCompiler(muster.Compiler):
    suffix = ".so"
    takes_options = True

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
        flags = [
            *toolchains.without_paths(options),
            *toolchains.script_digests(command),
            *_FLAGS,
            *_GCC_FLAGS,
        ]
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
    def _can_trace(self) -> bool:
        """Zig's linker cannot."""
        try:
            self._ask("-###", "-shared", _TRACE)
        except subprocess.CalledProcessError:
            return False
        return True

    def _named_inputs(self, own: list[str]) -> list[str]:
        """The files that the flags may link in, for a linker that does not say."""
        words = [*self._command[1:], *own]
        folders = [*toolchains.library_folders(shlex.join(own)), *self._folders[1]]
        names = [f"lib{word[2:]}{end}" for word in words if word.startswith("-l") for end in (".so", ".a")]
        names += [word[3:] for word in words if word.startswith("-l:")]
        return [*words, *(f"{folder}/{name}" for folder in folders for name in names)]

    @cached_property
    def _folders(self) -> tuple[list[str], list[str]]:
        try:
            includes = self._ask("-E", "-v")
            libraries = self._ask("-###", "-shared") if self._can_trace else shlex.join(self._command)
        except subprocess.CalledProcessError as error:
            log = error.output.decode(errors="replace")[-2000:].rstrip()
            raise muster.BuildError(f"`{shlex.join(self._command)}` did not list its paths:\n{log}") from None
        return toolchains.include_folders(includes), toolchains.library_folders(libraries)

    def compile(self, source: muster.Source, output: Path) -> muster.Dependencies:
        defines = [f"-D{name}={value}" for name, value in source.defines]
        own = [*toolchains.source_flags(source), *toolchains.link_flags(source)]
        command = [*self._command, *_FLAGS, *defines, source.path, *own]
        with tempfile.TemporaryDirectory(prefix="muster-host-") as folder:
            rules, assembled = Path(folder, "compiler.d"), Path(folder, "assembler.d")
            listing = ["-MD", "-MT", "module", "-MF", str(rules), *([_TRACE] if self._can_trace else [])]
            if self._is_gcc:
                command += _GCC_FLAGS
                listing.append(f"-Wa,--MD,{assembled}")
            trace = toolchains.run(source, [*command, *listing, "-o", str(output)], {"TMPDIR": folder})
            if not rules.exists():
                raise muster.BuildError(f"`{shlex.join(self._command)}` did not list its headers for -MD")
            headers = toolchains.prerequisites(os.fsdecode(rules.read_bytes()))
            if any(word.endswith(_SOURCES) for word in (*self._command[1:], *source.flags)):
                # -MF keeps only the last source's.
                headers += toolchains.prerequisites(toolchains.run(source, [*command, "-M"], {}))
            if assembled.exists():  # The assembler lists what `.incbin` reads, and the source's bare name.
                names = toolchains.prerequisites(os.fsdecode(assembled.read_bytes()))
                trace += "\n".join(name for name in names if name != Path(source.path).name)
            if not self._can_trace:
                trace = "\n".join([trace, *self._named_inputs(own)])
            linked = toolchains.linked_files(trace, folder)
        includes, libraries = self._folders
        return muster.Dependencies(
            headers=headers, include_folders=includes, linked=linked, library_folders=libraries
        )
