"""One side of a comparison: a sweep's folder, a pack, or the saved output of `muster list --format json`."""

import re
import sys
from codecs import BOM_UTF8
from collections.abc import Callable, Container, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from muster import Manifest, MusterError
from muster.files import documents
from muster.model.signature import DETAILS
from muster.model.steps import Source
from muster.packs.records import record
from muster_sweep.reporting.contracts import Record, signature_of
from muster_sweep.store.results import Result, Run, open_run, records

#: A saved list is a bare array, so only its objects can state a version. One that states none is of this one.
LIST_VERSION = 1
_ARRAY = re.compile(rb"\s*\[")


class InstanceSummary(Struct, frozen=True, gc=False):
    """The part of an instance that is held in memory for every one. Whole contracts are read on demand."""

    pack: str
    name: str
    id: str
    target: str
    signature: str
    result: Result | None = None


class Side(Struct):
    path: Path
    instances: list[InstanceSummary]
    #: The whole contracts of the instances at some positions, in order.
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
    out: str | None
    acc: str
    epilogue: str


#: With the keys of a signature that a list of the first release lacks.
_ListedSignature = msgspec.defstruct("_Listed", [(key, Any, None) for key in DETAILS], bases=(_Listed,))


class _Versioned(Struct):
    muster: int = LIST_VERSION


def _summary(listed: Record, result: Result | None = None) -> InstanceSummary:
    pack, target, signature = map(sys.intern, (listed["pack"], listed["target"], signature_of(listed)))
    return InstanceSummary(pack, listed["name"], listed["id"], target, signature, result)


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
    instances = [_summary(listed, result) for listed, result in zip(records(run), run.instances, strict=True)]

    def contracts(chosen: Container[int]) -> Iterator[tuple[int, Record]]:
        return ((n, listed) for n, listed in enumerate(records(run)) if n in chosen)

    return Side(run.folder, instances, contracts, run)


#: A byte of a path that is not UTF-8 is saved as a lone surrogate, which msgspec refuses. The group matches
#: the escapes that must be left alone: an escaped backslash, and a pair of surrogates.
_BYTE_OF_A_PATH = re.compile(rb"(\\\\|\\ud[89ab]..\\ud...)|\\udc..")


def _of_list(path: Path, content: bytes) -> Side:
    instances: list[InstanceSummary] = []
    where = ""
    content = _BYTE_OF_A_PATH.sub(lambda found: found[1] or rb"\ufffd", content)
    try:
        items = msgspec.json.decode(content, type=list[Raw])
        for item in items:
            where = f" (item {len(instances) + 1:,})"
            if (version := msgspec.json.decode(item, type=_Versioned).muster) != LIST_VERSION:
                raise MusterError(f"{path} is of version {version}, and this Muster reads {LIST_VERSION}")
            listed = msgspec.json.decode(item, type=_ListedSignature)
            instances.append(_summary(msgspec.structs.asdict(listed)))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise MusterError(f"{path} is not what `muster list --format json` prints: {error}{where}") from None

    def contracts(chosen: Container[int]) -> Iterator[tuple[int, Record]]:
        try:
            yield from ((n, msgspec.json.decode(item)) for n, item in enumerate(items) if n in chosen)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise MusterError(f"{path}: {error}") from None

    return Side(path, instances, contracts)


def _of_pack(path: Path) -> Side:
    manifest, spelt = Manifest.load([path]), cache(str)
    instances = []
    files: set[str] = set()
    for instance in manifest:
        instances.append(
            InstanceSummary(
                instance.pack, instance.name, instance.id, instance.target, spelt(instance.signature)
            )
        )
        files.update(binary.path if isinstance(binary, Source) else binary for binary in instance.binaries())
    notes = list(manifest.errors)
    if missing := sorted(file for file in files if not Path(file).is_file()):
        more = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
        notes.append(
            f"{path} names files that do not exist, so their bytes were not compared: {missing[0]}{more}"
        )

    def contracts(chosen: Container[int]) -> Iterator[tuple[int, Record]]:
        return ((n, record(instance)) for n, instance in enumerate(manifest) if n in chosen)

    return Side(path, instances, contracts, notes=notes)
