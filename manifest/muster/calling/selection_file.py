"""The file that `muster select` writes: the best instance for each signature, problem and device model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from muster.calling.steering import Steering
from muster.errors import MusterError
from muster.files import documents
from muster.files.stored_json import JSON_ERRORS, from_json, to_json
from muster.launch.opened_files import OpenedFiles
from muster.model.instance import Instance
from muster.model.steps import CallStep

VERSION = 1

Count = Annotated[int, Meta(ge=1)]


class Winner(Struct, frozen=True, kw_only=True):
    """The fastest instance that passed on a problem. A size that its operation lacks is 1."""

    signature: str
    m: Count = 1
    n: Count = 1
    k: Count = 1
    batch: Count = 1
    #: The id that the instance had, before its sources were built, when it was checked.
    id: str
    #: A hash of the files that ran, linked libraries included. It may be empty.
    fingerprint: str = ""
    name: str
    pack: str
    split_k: Count = 1
    seconds: float
    #: The device's model.
    device: str

    @property
    def label(self) -> str:
        return f"{self.pack}/{self.name}"

    @property
    def key(self) -> tuple[str, str, int, int, int, int]:
        """A selection has one winner for each key."""
        return self.signature, self.device, self.m, self.n, self.k, self.batch


class Checked(Struct, frozen=True):
    """What a winner was checked with. An older selection has no fingerprint or no steering."""

    fingerprint: str = ""
    opened: OpenedFiles = OpenedFiles()
    steering: Steering | None = None

    def change(self, built: Instance, places: Sequence[str]) -> str:
        """A phrase for a change in its opened files or its environment, or ""."""
        change = self.opened.change(places)
        return change or (self.steering.change(built, places, self.opened) if self.steering else "")


class SelectionFile(Struct, frozen=True, kw_only=True):
    """`packs` and `plugins` hold the winners and all that they launch. On disk, paths are relative."""

    muster_selection: int = VERSION
    packs: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    winners: tuple[Winner, ...]
    #: By a winner's label, the files that it opened when it was checked.
    opened: dict[str, OpenedFiles] = field(default_factory=dict)
    #: By a winner's label, the environment in which it was checked.
    environment: dict[str, Steering] = field(default_factory=dict)

    def checked(self, winner: Winner) -> Checked:
        opened = self.opened.get(winner.label) or OpenedFiles()
        return Checked(winner.fingerprint, opened, self.environment.get(winner.label))


def places_of(built: Instance, files: Iterable[str]) -> list[str]:
    """What a winner's opened files may move along with: the files that it loads, and its Python modules."""
    calls = (step for step in built.all_steps() if isinstance(step, CallStep))
    return [*files, *(str(Path(step.file).absolute()) for step in calls if step.file)]


class _Header(Struct):
    muster_selection: int


def write_selection(
    path: Path,
    winners: Iterable[Winner],
    packs: Iterable[str | os.PathLike[str]] = (),
    plugins: Iterable[str] = (),
    checked: Mapping[str, Checked] | None = None,
) -> SelectionFile:
    """Replace a file, whole or not at all. Of several winners with one key, the fastest stays."""
    best = {winner.key: winner for winner in sorted(winners, key=lambda winner: -winner.seconds)}
    path = path.resolve()
    selection = SelectionFile(
        packs=tuple(sorted({os.path.relpath(Path(pack).resolve(), path.parent) for pack in packs})),
        plugins=tuple(sorted(set(plugins))),
        winners=tuple(best[key] for key in sorted(best)),
        opened={label: own.opened for label, own in (checked or {}).items() if own.opened.files},
        environment={label: own.steering for label, own in (checked or {}).items() if own.steering},
    )
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_text(to_json(selection, indent=2) + "\n", encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    return selection


def read_selection(path: Path) -> SelectionFile:
    """The selection, with its packs' absolute paths."""
    text = documents.read_text(path)
    try:
        if (version := from_json(text, _Header).muster_selection) != VERSION:
            raise MusterError(
                f"{path} is a selection of version {version}, and this Muster reads version {VERSION}"
            )
        selection = from_json(text, SelectionFile)
    except JSON_ERRORS as error:
        raise MusterError(f"{path} is not a selection that `muster select` wrote: {error}") from None
    folder = path.resolve().parent
    return replace(selection, packs=tuple(os.path.normpath(folder / pack) for pack in selection.packs))
