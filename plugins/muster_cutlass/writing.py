"""Writing the catalogue's folder: `python -m muster_cutlass.writing PACK`."""

import gc
import shutil
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from muster_cutlass import entries, generator, variants

#: For each folder of sources, the headers that its kernels include and never use. They are left empty.
_UNUSED_HEADERS = {
    "2x": ("cutlass/gemm/kernel/sm*.hpp", "cutlass/gemm/kernel/tile_scheduler.hpp"),
    "3x": (
        *("cutlass/gemm/collective/*sm1[0-2]*", "cutlass/gemm/kernel/sm1*_gemm*", "cutlass/epilogue/*/sm1*"),
        *("cutlass/gemm/*/sm90*sparse*", "cutlass/gemm/*/sm90*array*", "cutlass/gemm/collective/*blockwise*"),
        "cute/*/mma*sm120*",
    ),
}


def _write_sources(folder: Path, unused: tuple[str, ...]) -> None:
    """Our sources, with links to CUTLASS's headers beside them, where the compiler looks."""

    def link(header: str, copy: str) -> None:
        name = Path(header).relative_to(generator.HEADERS).as_posix()
        if any(fnmatch(name, pattern) for pattern in unused):
            Path(copy).touch()
        else:
            Path(copy).symlink_to(header)

    shutil.copytree(generator.HEADERS, folder, copy_function=link)
    shutil.copytree(Path(__file__).with_name("kernels"), folder, dirs_exist_ok=True)


def _entries() -> Iterator[entries.Entry]:
    yield from entries.reductions()
    for kernel in generator.kernels():
        if kernel.obstacle:
            yield entries.unchecked(kernel)
        else:
            yield entries.gemm(kernel)
            yield from variants.of(kernel)
    yield from variants.tuned()


def write(pack: Path) -> None:
    shutil.rmtree(pack.parent, ignore_errors=True)
    for name, unused in _UNUSED_HEADERS.items():
        _write_sources(pack.parent / name, unused)
    body = b",\n".join(map(msgspec.json.encode, _entries()))
    pack.write_bytes(b'{"muster": 1, "name": "cutlass", "instances": [\n%b\n]}\n' % body)


if __name__ == "__main__":
    gc.disable()
    write(Path(sys.argv.pop()))
