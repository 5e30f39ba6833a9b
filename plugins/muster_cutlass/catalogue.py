"""The catalogue's folder in the cache: a pack, and the sources and headers that it is built from."""

import hashlib
import os
import re
import sys
from pathlib import Path

import muster
from muster.cache import cache_folder, find_or_make, is_sealed, keep, seal
from muster.digests import file_digest
from muster_cutlass import settings

#: Beside a checkout's catalogue, the file that holds a hash of its headers. It is part of every id.
HEADERS_DIGEST = "headers.sha256"

_HERE = Path(__file__).parent


def catalogue_pack() -> Path:
    """The pack's file, which is written on first use, and again if anything in its folder is damaged."""
    tree = settings.tree()
    files = [*sorted(_HERE.glob("*.py")), *sorted(_HERE.glob("kernels/*"))]
    if tree.is_checkout:
        state: object = [(file.name, file_digest(str(file))) for file in sorted(tree.generator.rglob("*.py"))]
    else:
        version = tree.root / "include" / "cutlass" / "version.h"
        state = (version.stat().st_mtime_ns, version.read_bytes())
    key = hashlib.sha256(ascii((tree, state, settings.architectures())).encode())
    for file in files:
        key.update(file.read_bytes())
    folder = cache_folder() / "cutlass" / key.hexdigest()[:16] / "catalogue"
    pack = folder / "pack.json"
    find_or_make(folder, lambda: pack if is_sealed(folder, _digest) else None, lambda: _write(pack, tree))
    if tree.is_checkout:
        _note_headers(tree, folder.with_name(HEADERS_DIGEST))
    return pack


def _note_headers(tree: settings.Tree, file: Path) -> None:
    """An edited header thus changes the ids, but the generator need not run again."""
    headers = sorted(
        (os.path.relpath(folder, tree.root), name, file_digest(f"{folder}/{name}"))
        for top in tree.includes
        for folder, _, names in os.walk(top, followlinks=True)
        for name in names
        if not name.startswith((".", "#")) and not name.endswith("~")  # Editors leave those.
    )
    text = hashlib.sha256(ascii(headers).encode()).hexdigest().encode()

    def is_noted() -> bool:
        return file_digest(str(file)) == hashlib.sha256(text).hexdigest()

    if not is_noted():
        keep(file, [text])
        if not is_noted():
            raise muster.MusterError(f"the headers in {tree.root} have changed, and {file} cannot be written")


def _digest(folder: str) -> str:
    """A hash of the names and contents of all that is in a folder. A link counts by where it leads."""
    digest = hashlib.sha256()
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            read = os.readlink if entry.is_symlink() else _digest if entry.is_dir() else file_digest
            digest.update(os.fsencode(f"{entry.name}\0{read(entry.path)}\0"))
    return digest.hexdigest()


def _write(pack: Path, tree: settings.Tree) -> Path:
    """In a process of its own, because importing the generator parses sys.argv and sets a builtin."""
    import subprocess

    command = [sys.executable, "-P", "-m", "muster_cutlass.writing", str(pack)]
    environment = dict(os.environ)
    if tree.is_checkout:
        paths = filter(None, (str(tree.generator.parent), environment.get("PYTHONPATH")))
        environment |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2]
        place = "".join(re.findall(r'File (".*", line \d+)', result.stderr)[-1:]) or tree.generator
        raise muster.MusterError(f"CUTLASS's generator failed in {place}: {cause}")
    seal(pack.parent, _digest(str(pack.parent)))
    return pack
