"""Writing the catalogue's folder: `python -m muster_cutlass.writing PACK`."""

import gc
import shutil
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from muster_cutlass import conjugated, emitted, entries, generator, grouped, settings, variants
from muster_cutlass.catalogue import HEADERS_DIGEST

#: For two folders of sources, the wheel's headers that their kernels include and never use.
_UNUSED_HEADERS = {
    "2x": ("cutlass/gemm/kernel/sm*.hpp", "cutlass/gemm/kernel/tile_scheduler.hpp"),
    "3x": (
        *("cutlass/gemm/collective/*sm1[0-2]*", "cutlass/gemm/kernel/sm1*_gemm*", "cutlass/epilogue/*/sm1*"),
        *("cutlass/gemm/*/sm90*sparse*", "cutlass/gemm/*/sm90*array*", "cutlass/gemm/collective/*blockwise*"),
        "cute/*/mma*sm120*",
    ),
}
#: The utilities for mixed inputs include this and never use it. It is left empty, as the wheels lack cuRAND.
_NEEDS_CURAND = "cutlass/util/reference/device/tensor_fill.h"


def _link_headers(headers: Path, folder: Path, unused: tuple[str, ...]) -> None:
    """Put links to headers where the compiler looks. Unused ones are left empty, which saves its time."""

    def link(header: str, copy: str) -> None:
        name = Path(header).relative_to(headers).as_posix()
        if any(fnmatch(name, pattern) for pattern in unused):
            Path(copy).touch()
        else:
            Path(copy).symlink_to(header)

    shutil.copytree(headers, folder, copy_function=link)


def _write_sources(folder: Path, tree: settings.Tree) -> None:
    if not tree.is_checkout and folder.name in _UNUSED_HEADERS:
        _link_headers(tree.root / "include", folder, _UNUSED_HEADERS[folder.name])
    shutil.copytree(Path(__file__).with_name("kernels"), folder, dirs_exist_ok=True)
    (unused := folder / _NEEDS_CURAND).parent.mkdir(parents=True, exist_ok=True)
    unused.touch()
    if tree.is_checkout:
        # An id covers what is included in quotes, but a build only what the compiler reads.
        with (folder / "trace.h").open("a") as header:
            header.write(f'#if 0\n#include "../../{HEADERS_DIGEST}"\n#endif\n')


def _entries() -> Iterator[entries.Entry]:
    yield from entries.reductions()
    for kernel in generator.kernels():
        if kernel.obstacle:
            yield entries.unchecked(kernel)
        elif kernel.is_grouped:
            yield grouped.gemm(kernel)
            yield from variants.of_grouped(kernel)
        elif kernel.conjugates:
            yield conjugated.gemm(kernel)
        else:
            yield emitted.gemm(kernel) if kernel.definition else entries.gemm(kernel)
            yield from variants.of(kernel)
    if "90a" in settings.architectures():
        yield from variants.tuned()


def write(pack: Path) -> None:
    shutil.rmtree(pack.parent, ignore_errors=True)
    for name in ("2x", "3x", "emitted"):
        _write_sources(pack.parent / name, settings.tree())
    body = b",\n".join(map(msgspec.json.encode, _entries()))
    pack.write_bytes(b'{"muster": 1, "name": "cutlass", "instances": [\n%b\n]}\n' % body)


if __name__ == "__main__":
    gc.disable()
    write(Path(sys.argv.pop()))
