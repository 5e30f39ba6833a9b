"""Choosing the winners of bench runs, and telling which of them are still what was timed."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec

from muster import Manifest, MusterError
from muster.runtime.selection_file import SelectionFile, Winner, read_selection, write_selection
from muster_sweep.timing.results import BenchRun, Entry, Member

Note = Callable[[str], None]


class Present:
    """The ids that instances have now."""

    def __init__(self) -> None:
        self._manifests: dict[tuple[tuple[str, ...], ...], Manifest | MusterError] = {}

    def change(self, label: str, old_id: str, packs: tuple[str, ...], plugins: tuple[str, ...]) -> str | None:
        """How an instance has changed since it was timed, if it has."""
        if (packs, plugins) not in self._manifests:
            try:
                self._manifests[packs, plugins] = Manifest.load(packs, plugins)
            except MusterError as error:
                self._manifests[packs, plugins] = error
        if isinstance(manifest := self._manifests[packs, plugins], MusterError):
            return f"it cannot be loaded: {manifest}"
        try:
            return None if manifest.get(label).id == old_id else "its binary or contract has changed"
        except MusterError:
            states = [str(plugin) for plugin in map(manifest.plugins.named, plugins) if plugin.state != "ok"]
            return "; ".join(states) or "it is no longer registered"


def winners(runs: Sequence[BenchRun], note: Note) -> list[tuple[Winner, Member]]:
    """Each ranking's best instance that is still as it was timed.

    One that failed anywhere in the runs is never chosen: a winner also serves the shapes around its own.
    """
    failed = {entry.id: entry.verdict for run in runs for entry in run.candidates() if entry.verdict.failed}
    present, obstacles = Present(), dict[tuple[str, str], str | None]()

    def is_fit(entry: Entry, member: Member) -> bool:
        if (key := (entry.label, entry.id)) not in obstacles:
            obstacles[key] = (
                f"its verdict is {failed[entry.id]} on another problem or split_k"
                if entry.id in failed
                else present.change(entry.label, entry.id, member.packs, member.plugins)
            )
            if obstacles[key]:
                note(f"{entry.label} is passed over: {obstacles[key]}")
        return not obstacles[key]

    found = []
    for run in runs:
        models = {str(device): device.name for device in run.devices}
        for ranking in run.rankings:
            timed = (entry for entry in ranking.entries if entry.samples and entry.role != "baseline")
            if entry := next((entry for entry in timed if is_fit(entry, run.instances[entry.label])), None):
                keys = {name: getattr(ranking.problem, name) or 1 for name in ("m", "n", "k", "batch")}
                keys |= {name: getattr(entry, name) for name in ("id", "name", "pack", "split_k", "seconds")}
                keys |= {"signature": ranking.signature, "device": models.get(ranking.device, ranking.device)}
                winner = msgspec.convert(keys, Winner)
                found.append((winner, run.instances[entry.label]))
    return found


def save(path: Path, chosen: Sequence[tuple[Winner, Member]]) -> SelectionFile:
    """An earlier selection is replaced. Any other file is left alone."""
    if path.exists() and path.stat().st_size:
        try:
            read_selection(path)
        except MusterError as error:
            raise MusterError(f"{error}; name another file, or remove this one") from None
    bests = {winner.key: (winner, member) for winner, member in sorted(chosen, key=lambda c: -c[0].seconds)}
    members = [member for _, member in bests.values()]
    return write_selection(
        path,
        (winner for winner, _ in bests.values()),
        packs={pack for member in members for pack in member.packs},
        plugins={plugin for member in members for plugin in member.plugins},
    )


def stale(selection: SelectionFile) -> Iterable[tuple[Winner, str]]:
    """The winners that are no longer what was timed, each with the reason."""
    present = Present()
    for winner in selection.winners:
        label = f"{winner.pack}/{winner.name}"
        if change := present.change(label, winner.id, selection.packs, selection.plugins):
            yield winner, change
