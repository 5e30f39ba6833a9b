"""Asking compilers that take GCC's options, and their linkers, what they read and where they look."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from muster.digests import file_digest
from muster.errors import BuildError
from muster.model.steps import Source

_SEARCH_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "HIP_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX"),
)
_ABSOLUTE_PATH = re.compile(r"(^(?:-[\w-]+|@)?|[=,:])/[^,:]*")
#: These do not count as inputs: a binary holds no copy of them, and every system update changes them.
_RUNTIME = re.compile(r"/(lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+)|ld-linux[\w-]*)\.so[.\d]*$")


def output_of(command: Sequence[str]) -> str:
    """All that a query prints, in English. Raises OSError or CalledProcessError."""
    environment = os.environ | {"LC_ALL": "C"}
    return os.fsdecode(
        subprocess.check_output(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT, env=environment)
    )


def version_of(command: Sequence[str]) -> list[str]:
    """The lines that `--version` prints, less those that name a folder, such as Clang's InstalledDir."""
    return [line for line in output_of([*command, "--version"]).splitlines() if ": /" not in line]


def run(source: Source, command: Sequence[str], environment: Mapping[str, str], failure: str = "") -> str:
    """Run a step of a build, and return its standard output. Raises BuildError, with `failure` in it."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | environment, check=False
    )
    if result.returncode:
        log = result.stderr.decode(errors="replace")[:4000].rstrip()
        raise BuildError(f"{source.path} did not compile{failure}:\n{log}")
    return os.fsdecode(result.stdout)


def source_flags(source: Source) -> list[str]:
    """A source's include path and its own flags. They go after the source's name, since `-l` must."""
    return [*(f"-I{folder}" for folder in (Path(source.path).parent, *source.includes)), *source.flags]


def link_flags(source: Source) -> list[str]:
    """The flags that link a source's libraries, and have the loader find them where the linker did."""
    folders, names = [], []
    for library in source.libraries:
        if not library.startswith("/"):
            names.append(f"-l{library}")
        elif library.endswith((".a", ".o")):  # nvcc would compile a bare path, as it does the source.
            names += ["-L/", f"-l:{library[1:]}"]
        else:
            folders.append(str(Path(library).parent))
            names.append(f"-l:{Path(library).name}")
    folders += [flag[2:] for flag in source.flags if flag.startswith("-L")]
    return [word for f in dict.fromkeys(folders) for word in (f"-L{f}", "-Xlinker", f"-rpath={f}")] + names


def refuse_libraries(source: Source) -> None:
    """For a compiler of device code."""
    if source.libraries:
        raise BuildError(f"{source.path} is compiled to device code alone, so it cannot link `libraries`")


def without_paths(words: Iterable[str]) -> list[str]:
    """A command for a compiler's identity. Files count by their contents, so their paths are left out."""
    return [word if word.startswith("-D") else _ABSOLUTE_PATH.sub(r"\1/", word) for word in words]


def script_digests(words: Iterable[str]) -> list[str]:
    """Hashes of the files of options, and of the wrapper scripts, that a command names."""
    digests = []
    for word in words:
        name = re.split("[@=,]", word)[-1]
        with suppress(OSError), Path(path := shutil.which(name) or name).open("rb") as file:
            if file.read(4) != b"\x7fELF":
                digests.append(file_digest(path))
    return digests


def search_paths(words: Iterable[str]) -> str:
    """A command's words, and the environment variables that lead compilers to files."""
    return "\n".join([*words, *(f"{name}={os.environ.get(name)}" for name in _SEARCH_VARIABLES)])


def runtime_paths(words: Sequence[str]) -> str:
    """The command, if the linker may write one of its paths into a binary."""
    is_written = any(re.search(r"rpath|-R|\.so\b", word) for word in words)
    return "\n".join(words if is_written else ()) + os.environ.get("LD_RUN_PATH", "")


def include_folders(log: str) -> list[str]:
    """The include path in what `-v` prints. A folder that does not exist yet counts too."""
    listed = re.findall(r'^#include "\.\.\." search starts here:$(.*?)^End of search', log, re.M | re.S)
    ignored = re.findall(r'^ignoring \w+ directory "(.*)"$', log, re.M)
    return [*dict.fromkeys([*re.findall(r"^ (.+)$", "".join(listed), re.M), *ignored])]


def library_folders(log: str) -> list[str]:
    """The folders that the linker searches, from the commands that a dry run prints."""
    folders = os.environ.get("LIBRARY_PATH", "").split(":")
    for line in log.splitlines():
        with suppress(ValueError):
            words = shlex.split(line)
            pairs = zip(words, [*words[1:], ""], strict=False)
            folders += [word[2:] or following for word, following in pairs if word.startswith("-L")]
    return [*dict.fromkeys(filter(None, folders))]


def prerequisites(rules: str) -> list[str]:
    """The files in the rules for make that `-MD` writes."""
    words = re.findall(r"(?:\\[ \t]|[^ \t\n])+", rules.replace("\\\n", " "))
    names = (word for word in words if not word.endswith(":"))
    return [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", name) for name in names]


def linked_files(trace: str, scratch: str) -> list[str]:
    """The files in a linker's `--trace`, but for the build's own, which are under `scratch`.

    Linkers print a path, `ARCHIVE(MEMBER)`, `(ARCHIVE)MEMBER` or `-lNAME (PATH)`.
    """
    files = []
    for line in trace.splitlines():
        parts = [line] if os.path.isfile(line) else re.split("[()]", line)  # noqa: PTH113
        files += [part for part in parts if os.path.isfile(part)]  # noqa: PTH113
    return [file for file in files if not file.startswith(scratch) and not _RUNTIME.search(file)]
