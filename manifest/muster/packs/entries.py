"""Reading a pack's entries: each inherits the defaults, and an error names the entry at fault."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from muster.errors import Invalid, under
from muster.files import fields
from muster.files.fields import Fields
from muster.files.syntax import normal_key
from muster.model.operations import Operation
from muster.packs import matrices
from muster.packs.collect import Collected
from muster.packs.instances import KEYS
from muster.packs.streaming import Entries
from muster.packs.validate import Duplicate, read_parts
from muster.tables.columns import BadRow

MAX_INSTANCES = 2_000_000
#: Entries are decoded and collected this many at a time.
_AT_ONCE = 64
_PLAIN_KEYS = frozenset(KEYS) - {"matrix", "exclude"}


class EntryReader:
    def __init__(self, entries: Sequence[Any], defaults: dict[str, Any]) -> None:
        self._entries, self._defaults = entries, defaults
        self._collected = Collected()

    def read(self, pack: str, folder: Path, operations: Mapping[str, Operation]) -> dict[str, Any]:
        if len(self._entries) > MAX_INSTANCES:
            raise Invalid(f"the pack is past the limit of {MAX_INSTANCES:,} instances", "instances")
        is_counted = False
        for start in range(0, len(self._entries), _AT_ONCE):
            entries = self._entries[start : start + _AT_ONCE]
            if self._is_plain(entries) and _PLAIN_KEYS.issuperset(self._defaults):
                self._add_plain(range(start, start + len(entries)), list(entries))
                continue
            if not is_counted:
                is_counted = True
                self._count()
            self._add_mixed(start, entries)
        try:
            return read_parts(self._collected, pack, folder, operations)
        except BadRow as bad:
            number, error = self._collected.entry_of(bad.row), bad.error
            if isinstance(error, Duplicate) and self._with_defaults(number, self._entries[number]).get(
                "matrix"
            ):
                error = Invalid(f"{error}; put every matrix variable in the name, as {{var}}", "name")
            with self._located(number):
                raise error from None

    @staticmethod
    def _is_plain(entries: Sequence[Any]) -> bool:
        """Whether entries have no matrix, and only keys in canonical spelling."""
        return set(map(type, entries)) == {dict} and _PLAIN_KEYS.issuperset(set().union(*entries))

    def _count(self) -> None:
        """Refuse too many combinations before any is made."""
        total = len(self._entries)
        for number in self._maybe_matrices():
            own = self._entries[number]
            if own is not None and (entry := self._with_defaults(number, own)).get("matrix") is not None:
                with self._located(number):
                    total += matrices.combinations(matrices.read_axes(entry)) - 1
            if total > MAX_INSTANCES:
                cause = f"the pack is past the limit of {MAX_INSTANCES:,} instances, counted before `exclude`"
                raise Invalid(cause, "instances", number)

    def _maybe_matrices(self) -> Iterator[int]:
        """The entries that may have a matrix, found without decoding them. An escape could hide the key."""
        entries = self._entries
        for number in range(len(entries)):
            text = entries.text([number]).lower() if isinstance(entries, Entries) else None
            if text is None or b"matrix" in text or b"\\" in text or "matrix" in self._defaults:
                yield number

    def _add_mixed(self, start: int, entries: Sequence[Any]) -> None:
        plain: dict[int, dict[str, Any]] = {}
        for number, own in enumerate(entries, start):
            if own is None:
                continue
            entry = self._with_defaults(number, own)
            if entry.get("matrix") is None and entry.get("exclude") is None:
                plain[number] = entry
                continue
            self._add_plain(list(plain), list(plain.values()))
            plain.clear()
            with self._located(number):
                self._collected.add_matrix(number, entry, matrices.read_axes(entry))
        self._add_plain(list(plain), list(plain.values()))

    def _add_plain(self, numbers: Sequence[int], entries: list[dict[str, Any]]) -> None:
        if self._defaults:
            entries = list(map(self._inherit, numbers, entries))
        try:
            if entries:
                self._collected.add_entries(numbers, entries)
        except Invalid:  # Go through them one by one, to find the entry at fault.
            for number, entry in zip(numbers, entries, strict=True):
                with self._located(number):
                    Collected().add_matrix(number, entry, matrices.read_axes(entry))
            raise

    def _with_defaults(self, number: int, own: Any) -> dict[str, Any]:
        if not self._is_plain([own]):
            with under("instances", number):
                own = normalised(own)
        return self._inherit(number, own)

    def _inherit(self, number: int, own: dict[str, Any]) -> dict[str, Any]:
        """An instance's key replaces the default, except that `let` adds to it."""
        entry = self._defaults | own
        if own.get("let") and isinstance(self._defaults.get("let"), Mapping):
            with under("instances", number, "let"):
                entry["let"] = {**self._defaults["let"], **fields.mapping(own["let"])}
        return entry

    @contextmanager
    def _located(self, number: int) -> Iterator[None]:
        """Give an error the path of an entry, or that of `defaults` if the bad value is inherited."""
        try:
            yield
        except Invalid as error:
            is_inherited = _is_inherited(error, self._defaults, normalised(self._entries[number]))
            error.path = (*(("defaults",) if is_inherited else ("instances", number)), *error.path)
            raise


def normalised(entry: Any) -> dict[str, Any]:
    Fields(entry, KEYS)
    return {normal_key(key): value for key, value in entry.items()}


def _is_inherited(error: Invalid, defaults: dict[str, Any], own: dict[str, Any]) -> bool:
    match error.path:
        case ["let", name, *_] if isinstance(own.get("let"), Mapping):
            return name not in own["let"]
        case [key, *_]:
            return key in defaults and key not in own
    return False
