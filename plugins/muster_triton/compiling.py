"""Calling Triton's compiler for a named target, which needs no GPU."""

import hashlib
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend

import muster
from muster.cache import cache_folder
from muster.errors import unknown
from muster_triton.parameters import DIVISOR, Binding


def _gpu_target(target: str) -> Any:
    if found := re.fullmatch(r"sm_(\d{2,3})a?", target):
        return GPUTarget("cuda", int(found[1]), 32)
    if re.fullmatch(r"gfx[0-9a-f]{3,4}", target):
        return GPUTarget("hip", target, 64 if target.startswith("gfx9") else 32)
    raise muster.MusterError(f"Triton does not compile for {target}; name a target such as sm_90 or gfx942")


def compile_kernel(
    function: Any, binding: Binding, options: Mapping[str, Any], target: str
) -> tuple[Path, Any]:
    """The binary's path in the cache, and Triton's metadata about it."""
    gpu = _gpu_target(target)
    backend = make_backend(gpu)
    known = vars(backend.parse_options({}))
    for name in sorted(options.keys() - known.keys()):
        raise muster.MusterError(unknown("parameter or option", name, [*function.arg_names, *known]))
    attributes = {(position,): [["tt.divisibility", DIVISOR]] for position in binding.multiples}
    try:
        compiled = triton.compile(
            ASTSource(function, binding.signature, binding.constants, attributes), gpu, dict(options)
        )
    except Exception as error:  # Triton's passes raise errors of many types.
        raise muster.BuildError(f"it did not compile: {error}") from error
    code = compiled.asm[backend.binary_ext]
    name = f"{compiled.metadata.name[:100]}-{hashlib.sha256(code).hexdigest()[:16]}.{backend.binary_ext}"
    path = cache_folder().absolute() / "triton" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (partial := Path(folder, name)).write_bytes(code)
        partial.replace(path)
    return path, compiled.metadata
