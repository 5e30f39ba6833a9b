"""One side of a comparison: a sweep's folder, a pack, or the saved output of `muster list --format json`."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Container, Iterator
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Raw, Struct, field

from muster import Manifest, MusterError
from muster.files import documents
from muster.model.steps import Source
from muster.packs.records import record
from muster_sweep.reporting.contracts import Record, signature_of
from muster_sweep.store.results import Result, Run, open_run, records

#: A saved list is a bare array, so a version can only stand in its objects. One that has none is of this one.
LIST_VERSION = 1
_ARRAY = re.compile(rb"\s*\[")


class Member(Struct, frozen=True, gc=False):
    """As much of an instance as is held for all of them."""

    pack: str
    name: str
    id: str
    target: str
    signature: str
    result: Result | None = None


class Side(Struct):
    path: Path
    members: list[Member]
    #: The whole contracts of the members at some positions, in order.
    contracts: Callable[[Container[int]], Iterator[tuple[int, Record]]]
    run: Run | None = None
    notes: list[str] = field(default_factory=list)


class _Listed(Struct):
    """The keys that an object of a saved list must have."""

    name: str
    id: str
    pack: str
    target: str
    op: str
    a: str
    b: str | None
    ds: list[str]
    out: str
    acc: str
    epilogue: str


class _Versioned(Struct):
    muster: int = LIST_VERSION


def _member(entry: Record, result: Result | None = None) -> Member:
    pack, target, signature = map(sys.intern, (entry["pack"], entry["target"], signature_of(entry)))
    return Member(pack, entry["name"], entry["id"], target, signature, result)


def open_side(path: Path) -> Side:
    if path.is_dir():
        return _of_run(open_run(path))
    if path.suffix.lower() not in (".yaml", ".yml"):
        content = documents.read_bytes(path, documents.MAX_BYTES).removeprefix(BOM_UTF8)
        if _ARRAY.match(content):
            return _of_list(path, content)
        if content.startswith(b'{"version":'):
            raise MusterError(f"{path} is a report; name the folder of the run that it was made from")
        del content
    if not path.is_file():
        raise MusterError(f"{path} holds no saved list, and a pack must be a file beside its binaries")
    return _of_pack(path)


def _of_run(run: Run) -> Side:
    members = [_member(entry, result) for entry, result in zip(records(run), run.instances, strict=True)]
    return Side(
        run.folder, members, lambda chosen: (p for p in enumerate(records(run)) if p[0] in chosen), run
    )


#: A surrogate on its own, which msgspec refuses. The group takes the escapes that only look like one.
_BYTE_OF_A_PATH = re.compile(rb"(\\\\|\\ud[89ab]..\\ud...)|\\udc..")


def _of_list(path: Path, content: bytes) -> Side:
    members: list[Member] = []
    place = ""
    content = _BYTE_OF_A_PATH.sub(lambda found: found[1] or rb"\ufffd", content)
    try:
        items = msgspec.json.decode(content, type=list[Raw])
        for item in items:
            place = f" (item {len(members) + 1:,})"
            if (version := msgspec.json.decode(item, type=_Versioned).muster) != LIST_VERSION:
                raise MusterError(f"{path} is of version {version}, and this Muster reads {LIST_VERSION}")
            members.append(_member(msgspec.structs.asdict(msgspec.json.decode(item, type=_Listed))))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MusterError(f"{path} is not what `muster list --format json` prints: {error}{place}") from None

    def contracts(chosen: Container[int]) -> Iterator[tuple[int, Record]]:
        try:
            yield from ((n, msgspec.json.decode(item)) for n, item in enumerate(items) if n in chosen)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MusterError(f"{path}: {error}") from None

    return Side(path, members, contracts)


def _of_pack(path: Path) -> Side:
    manifest, spelt = Manifest.load([path]), cache(str)
    members = []
    files: set[str] = set()
    for i in manifest:
        members.append(Member(i.pack, i.name, i.id, i.target, spelt(i.signature)))
        files.update(binary.path if isinstance(binary, Source) else binary for binary in i.binaries())
    notes = list(manifest.errors)
    if missing := sorted(file for file in files if not Path(file).is_file()):
        more = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
        notes.append(
            f"{path} names files that do not exist, so their bytes were not compared: {missing[0]}{more}"
        )

    def contracts(chosen: Container[int]) -> Iterator[tuple[int, Record]]:
        return ((n, record(instance)) for n, instance in enumerate(manifest) if n in chosen)

    return Side(path, members, contracts, notes=notes)
