"""Compiles the kernels while the wheel is built, so that its users need no compiler."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root) / "acme_kernels"
        commands = [
            [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-shared", "-fPIC", "acme.c", "-o", "acme.so"]
        ]
        if shutil.which("nvcc"):
            commands.append(["nvcc", "-cubin", "-arch=sm_90", "acme.cu", "-o", "acme.cubin"])
        for command in commands:
            subprocess.run(command, cwd=folder, check=True)
        build_data.update(pure_python=False, infer_tag=True)
