"""Calling whichever instance a selection found best."""

import math
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from muster.calling.array_layout import ArrayProblem, problem_of
from muster.calling.arrays import Array
from muster.calling.caller import Choice, Dispatcher, listed
from muster.calling.device_cache import DeviceCache
from muster.calling.selection_file import SelectionFile, Winner, places_of, read_selection
from muster.catalogue.manifest import Manifest
from muster.catalogue.query import Query, having
from muster.catalogue.view import View
from muster.errors import MusterError, Unsupported
from muster.launch.fingerprints import Fingerprints
from muster.model.dtypes import Layout
from muster.model.instance import Instance
from muster.model.signature import Signature
from muster.model.steps import Source


class Selection(Dispatcher):
    """A file that `muster select` wrote, as a function of arrays: `Selection(path)(a, b, out=out)`.

    The arrays choose the signature. Where they cannot, narrow it with the filters of `Manifest.select`.
    """

    def __init__(self, path: str | os.PathLike[str], **filters: Any) -> None:
        self._path = Path(path)
        self._file = selection = read_selection(self._path)
        found = _find(selection)
        #: A message for each instance whose entries no longer hold.
        self.stale = tuple(
            f"{self._path}: {cause}; its entries are ignored until it is timed and selected again"
            for cause in found.values()
            if isinstance(cause, str)
        )
        for message in self.stale:
            warnings.warn(message, stacklevel=2)
        valid = {key: instance for key, instance in found.items() if isinstance(instance, Instance)}
        chosen = {(i.pack, i.name) for i in Query(**filters).select(valid.values())}
        self._entries: dict[Signature, list[tuple[Winner, Instance]]] = {}
        for winner in selection.winners:
            instance = valid.get(_identity(winner))
            if instance and (instance.pack, instance.name) in chosen:
                self._entries.setdefault(instance.signature, []).append((winner, instance))
        if not self._entries:
            cause = "that passes the filters" if filters else "that still holds"
            raise MusterError(listed([f"{self._path} has no entry {cause}", *self.stale]))
        super().__init__(valid.values())

    def which(self, *inputs: Any, **keywords: Any) -> Instance | None:
        """The instance that the same call would run, or None if out is empty."""
        return self._chosen(*inputs, **keywords)

    def _choices(self, cache: DeviceCache, arrays: Sequence[Array]) -> Iterator[Choice]:
        problems, device = self._problems(arrays), cache.device
        entries = [(w, i) for signature in problems for w, i in self._entries[signature] if cache.runs(i)]
        if not entries:
            targets = sorted({i.target for signature in problems for _, i in self._entries[signature]})
            cause = f"the arrays are on {device} ({device.target}), and its entries for {', '.join(targets)}"
            raise Unsupported(listed([f"{self._path}: {cause}", *self.stale]))

        def distance(entry: tuple[Winner, Instance]) -> tuple[bool, float]:
            winner, instance = entry
            sizes = problems[instance.signature].sizes.items()
            ratios = (math.log(max(size, 1) / getattr(winner, axis)) for axis, size in sizes)
            return winner.device != device.name, math.hypot(*ratios)

        entries.sort(key=distance)
        choices = [(w, i, w.split_k) for w, i in entries] + [(w, i, 1) for w, i in entries]
        tried = set()
        for winner, instance, split_k in choices:
            if (key := (_identity(winner), split_k)) not in tried:
                tried.add(key)
                yield instance, self._file.checked(winner), split_k, problems[instance.signature]

    def _problems(self, arrays: Sequence[Array]) -> dict[Signature, ArrayProblem]:
        """The arrays' problem under each signature that takes them.

        Raises MusterError if those signatures differ in more than their layouts.
        """
        problems, refusals = {}, []
        for signature in sorted(
            self._entries,
            key=lambda signature: (
                len(signature.computation.tensors) - len(signature.computation.tables) != len(arrays)
            ),
        ):
            try:
                problems[signature] = problem_of(signature.computation, arrays)
            except Unsupported as reason:
                refusals.append(f"{signature}: {reason}")
        if not problems:
            raise Unsupported(listed([f"{self._path} has no entry for these arrays", *self.stale, *refusals]))
        meanings = {
            (s.operation, s.epilogue, s.acc, _meaning(s), *(t.dtype for t in s.computation.tensors))
            for s in problems
        }
        if len(meanings) > 1:
            advice = "choose one with a filter, such as Selection(path, epilogue=...)"
            raise MusterError(
                listed(
                    [f"{self._path} has several signatures for these arrays; {advice}", *map(str, problems)]
                )
            )
        for index, array in enumerate(arrays):
            layouts = {s.computation.tensors[own.order.index(index)].layout for s, own in problems.items()}
            if len(array.shape) == 1 and array.shape[0] > 1 and layouts >= {Layout.per_row, Layout.per_col}:
                raise MusterError(
                    f"{self._path} has entries that take input {index + 1} per row and per column; "
                    "give it the shape (m, 1) or (1, n)"
                )
        return problems


def _meaning(signature: Signature) -> object:
    """What else decides which values the arrays stand for. Layouts do not, since the arrays show them."""
    formulas = tuple(
        (name, tuple(own.matrices), own.constant_zero, own.block) for name, own in signature.quantized
    )
    return (
        formulas,
        signature.packing,
        signature.zero_padded,
        signature.sparse,
        signature.groups,
        signature.gate,
        signature.outputs,
        signature.reduction,
    )


def _of_signature(manifest: Manifest, signature: str) -> Iterable[Instance]:
    return having(View.of(manifest), "signature", lambda own: str(own) == signature)


def _identity(winner: Winner) -> tuple[str, ...]:
    return winner.pack, winner.name, winner.id, winner.fingerprint


def _find(selection: SelectionFile) -> dict[tuple[str, ...], Instance | str]:
    """For each winner, its instance or why there is none. Sources are checked later, once they are built."""
    packs = [pack for pack in selection.packs if Path(pack).exists()]
    manifest = Manifest.load(packs, selection.plugins) if packs or selection.plugins else Manifest()
    missing = [f"{pack} does not exist" for pack in selection.packs if pack not in packs]
    found: dict[tuple[str, ...], Instance | str] = {}
    fingerprints = Fingerprints()
    for winner in selection.winners:
        if (key := _identity(winner)) in found:
            continue
        name = winner.label
        try:
            instance = manifest.get(name)
        except MusterError:
            renamed = (i for i in _of_signature(manifest, winner.signature) if i.id == winner.id)
            causes = "".join(f" ({cause})" for cause in (*missing, *manifest.errors))
            found[key] = next(renamed, f"{name} is gone{causes}")
        else:
            changed = f"the binary or contract of {name} has changed"
            found[key] = instance if instance.id == winner.id else changed
        if winner.fingerprint and isinstance(current := found[key], Instance):
            is_built = not any(isinstance(binary, Source) for binary in current.binaries())
            if is_built and fingerprints.of(current) != winner.fingerprint:
                found[key] = f"a library that {name} links to has changed"
            elif is_built:
                places = places_of(current, fingerprints.files(current))
                if change := selection.checked(winner).change(current, places):
                    found[key] = f"{name} is not as it was chosen: {change}"
    return found
