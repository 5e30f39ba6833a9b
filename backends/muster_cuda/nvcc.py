"""Building the shared objects of `library` steps with nvcc."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import muster
from muster.backends import toolchains

_FLAGS = (
    *("-x", "cu", "-std=c++17", "-O1", "--expt-relaxed-constexpr", "-shared", "-Xcompiler=-fPIC"),
    # Libraries share one runtime, which starts once, and none of their other symbols.
    *("--cudart=shared", "-Xlinker=-Bsymbolic,--strip-all"),
)
#: Compiling templates spends a fifth of its time on page faults, unless malloc asks for huge pages.
_ENVIRONMENT = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
#: The environment variables that add to nvcc's options.
_OPTIONS = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES"),
    *("CUDAFE_FLAGS", "PTXAS_FLAGS"),
)


def _number(target: str) -> int:
    return int(re.sub(r"\D", "", target) or 0)


def code_targets(target: str, devices: Sequence[str], known: Collection[int]) -> list[str]:
    """What to compile a target's source into, for some devices, with a compiler of `known` architectures.

    A driver refuses PTX from a compiler that is newer than itself, so each device gets machine code. PTX is
    for the other devices that the target stands for, and for one that is newer than the compiler.
    """
    suffix, numbers = target[-1] if target.endswith(("a", "f")) else "", sorted({*map(_number, devices)})
    if not target.startswith("compute_"):
        is_too_new = numbers == [_number(target)] and numbers[0] > max(known) and not suffix
        return [f"compute_{max(known)}" if is_too_new else target]
    codes = [f"sm_{number}{suffix}" for number in numbers if number in known]
    if len(codes) == len(numbers) == 1:
        return codes
    return [*codes, f"compute_{max(_number(target), min(known))}{suffix}"]


def _find_nvcc() -> str:
    if chosen := os.environ.get("NVCC"):
        return shutil.which(chosen) or chosen
    wheels = (path for folder in sys.path for path in Path(folder).absolute().glob("nvidia/cu13/bin/nvcc"))
    return shutil.which("nvcc") or str(next(wheels, "nvcc"))


class NvccCompiler(muster.Compiler):
    suffix = ".so"
    takes_options = True

    def __init__(self, target: str, devices: Sequence[str] = ()) -> None:
        self._nvcc, self._target = _find_nvcc(), target
        try:
            version = toolchains.version_of([self._nvcc])
        except (OSError, subprocess.CalledProcessError):
            raise muster.Unavailable(
                f"`{self._nvcc}` does not run; install the CUDA toolkit or nvidia-cuda-nvcc, or set NVCC"
            ) from None
        try:
            known = re.findall(r"^compute_(\d+)", self._ask("--list-gpu-arch"), re.M)
            # The last command of a dry run is the host compiler's, which links.
            link = self._ask("--dryrun", *_FLAGS, os.devnull).splitlines()[-1]
            self._host = shlex.split(link.removeprefix("#$"))[0]
            host_version = toolchains.version_of([self._host])
        except (OSError, subprocess.CalledProcessError) as error:
            cause = getattr(error, "output", b"").decode(errors="replace")[-1000:].strip() or error
            raise muster.Unavailable(f"`{self._nvcc}` does not run: {cause}") from None
        self._flags = [*_FLAGS]
        if "clang" not in "".join(host_version):
            self._flags += ["-Xcompiler=-fno-gnu-unique,-fno-canonical-system-headers"]
        for code in code_targets(target, devices, [*map(int, known)]):
            self._flags.append(f"-gencode=arch={code.replace('sm_', 'compute_')},code={code}")
        self._library_folders = toolchains.library_folders(link)
        runtimes = (path for f in self._library_folders for path in sorted(Path(f).glob("libcudart.so*")))
        self._runtime = next((path.parent.resolve() / path.name for path in runtimes), None)
        options = [word for name in _OPTIONS for word in os.environ.get(name, "").split()]
        scripts = toolchains.script_digests([self._nvcc, self._host, *options])
        flags = [*self._flags, *toolchains.without_paths(options), *scripts]
        self.identity = repr((version, host_version, flags, os.uname().machine))
        self.search_paths = toolchains.search_paths([self._nvcc, str(shutil.which(self._host)), *options])
        self.runtime_paths = f"{self._runtime}{toolchains.runtime_paths(options)}"

    def for_devices(self, targets: Sequence[str]) -> muster.Compiler:
        return NvccCompiler(self._target, targets)

    def _ask(self, *flags: str) -> str:
        return toolchains.output_of([self._nvcc, *flags])

    @cached_property
    def _include_folders(self) -> list[str]:
        try:
            log = self._ask("-x", "cu", "-E", "-Xcompiler=-v", os.devnull, "-o", os.devnull)
        except subprocess.CalledProcessError as error:
            log = error.output.decode(errors="replace")[-2000:].rstrip()
            raise muster.BuildError(f"`{self._nvcc}` did not list its paths:\n{log}") from None
        return toolchains.include_folders(log)

    def compile(self, source: muster.Source, output: Path) -> muster.Dependencies:
        with tempfile.TemporaryDirectory(prefix="muster-nvcc-") as folder:
            # nvcc would split a -D at its commas.
            macros, rules = Path(folder, "defines.h"), Path(folder, "module.d")
            macros.write_bytes(os.fsencode("".join(f"#define {n} {value}\n" for n, value in source.defines)))
            command = [self._nvcc, *self._flags, *toolchains.source_flags(source), "-include", str(macros)]
            if self._runtime:
                # NVIDIA's wheels have the runtime only under its versioned name.
                Path(folder, "libcudart.so").symlink_to(self._runtime)
                command += [f"-L{folder}", f"-Xlinker=-rpath={self._runtime.parent}"]
            command += ["-MD", "-MT", "module", "-MF", str(rules), "-Xlinker=-t,-t"]
            command += toolchains.link_flags(source)
            environment = _ENVIRONMENT | os.environ | {"TMPDIR": folder}
            trace = toolchains.run(source, [*command, source.path, "-o", str(output)], environment)
            headers = toolchains.prerequisites(os.fsdecode(rules.read_bytes()).partition(":")[2])
            linked = toolchains.linked_files(trace, folder)
        return muster.Dependencies(
            headers=[header for header in headers if not header.startswith(folder)],
            include_folders=self._include_folders,
            linked=linked,
            library_folders=self._library_folders,
        )
