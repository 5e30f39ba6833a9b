"""Choosing the winners of bench runs, and telling which of them are still what was timed."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct

from muster import Instance, Manifest, MusterError, Unavailable
from muster.builds.building import build_all
from muster.calling.selection_file import SelectionFile, Winner, read_selection, write_selection
from muster.launch.fingerprints import fingerprint
from muster.model.instance import Renewer
from muster.terminal import Status
from muster_sweep.planning.preparing import Builder, Settled
from muster_sweep.timing.noise import is_in_doubt
from muster_sweep.timing.results import BenchRun, Entry, Member, Ranking
from muster_sweep.timing.winner_sweeps import WinnerSweeps

Note = Callable[[str], None]

_CHANGED_FILES = "its build, or a library that it links to, has changed"


class Choice(Struct, frozen=True):
    winner: Winner
    member: Member
    #: A rival from which the winner's times are too noisy to tell it.
    rival: Entry | None


class Present:
    """Instances as they are now."""

    def __init__(self) -> None:
        self._manifests: dict[tuple[tuple[str, ...], ...], Manifest | MusterError] = {}

    def find(
        self, label: str, old_id: str, old_fingerprint: str, packs: tuple[str, ...], plugins: tuple[str, ...]
    ) -> tuple[Manifest, Instance] | str:
        """An instance that is as it was timed, with its Manifest; or how it has changed."""
        if (packs, plugins) not in self._manifests:
            try:
                self._manifests[packs, plugins] = Manifest.load(packs, plugins)
            except MusterError as error:
                self._manifests[packs, plugins] = error
        if isinstance(manifest := self._manifests[packs, plugins], MusterError):
            return f"it cannot be loaded: {manifest}"
        try:
            instance = Renewer()(manifest.get(label))
        except MusterError:
            states = [str(plugin) for plugin in map(manifest.plugins.named, plugins) if plugin.state != "ok"]
            return "; ".join(states) or "it is no longer registered"
        if instance.id != old_id:
            return "its binary or contract has changed"
        if old_fingerprint:
            (built,) = build_all([instance], manifest.devices)
            if isinstance(built, MusterError):
                return f"it cannot be built: {built}"
            if fingerprint(built) != old_fingerprint:
                return _CHANGED_FILES
        return manifest, instance


class _Vetting:
    """Decides, once for each, whether instances may be saved."""

    def __init__(self, runs: Sequence[BenchRun], sweeps: WinnerSweeps, status: Status, note: Note) -> None:
        self._sweeps, self._status, self._note, self._present = sweeps, status, note, Present()
        self._failed = {e.id: e.verdict for run in runs for e in run.candidates() if e.verdict.failed}
        #: By label, id and the fingerprint that was timed.
        self._refused: set[tuple[str, str, str]] = set()
        #: The fingerprint that passed, by the same and by device model and split_k.
        self._passed: dict[tuple[str, str, str, str, int], str] = {}

    @property
    def refusals(self) -> int:
        return len(self._refused)

    def is_refused(self, entry: Entry, member: Member) -> bool:
        return (entry.label, entry.id, member.fingerprint) in self._refused

    def passed(self, entry: Entry, member: Member, model: str) -> str | None:
        """The fingerprint of what passed its sweeps, or None if the instance is passed over."""
        key = entry.label, entry.id, member.fingerprint
        for split_k in dict.fromkeys((1, entry.split_k)):
            if key not in self._refused and (*key, model, split_k) not in self._passed:
                try:
                    self._passed[*key, model, split_k] = self._sweep(entry, member, model, split_k)
                except _Unfit as cause:
                    self._refused.add(key)
                    self._status.clear()
                    self._note(f"{entry.label} is passed over: {cause}")
        return None if key in self._refused else self._passed[*key, model, 1]

    def _sweep(self, entry: Entry, member: Member, model: str, split_k: int) -> str:
        if entry.id in self._failed:
            raise _Unfit(f"its verdict is {self._failed[entry.id]} on another problem or split_k")
        found = self._present.find(entry.label, entry.id, member.fingerprint, member.packs, member.plugins)
        if isinstance(found, str):
            raise _Unfit(found)
        manifest, instance = found
        try:
            device = min(manifest.devices.running(instance), key=lambda device: device.name != model)
        except Unavailable as reason:
            raise _Unfit(f"it must pass a sweep, which cannot run here: {reason}") from None
        (built,) = Builder(manifest, self._status).build([(instance, [device])])
        if isinstance(built, Settled):
            raise _Unfit(f"it cannot be loaded: {built.reason}")
        swept = member.fingerprint or fingerprint(built)
        self._status.show(f"Sweeping {entry.label}")
        if failure := self._sweeps.failure(manifest, built, device, split_k if split_k > 1 else None):
            raise _Unfit(failure)
        if fingerprint(built) != swept or Renewer()(instance).id != entry.id:
            raise _Unfit("its files changed while it was swept")
        return swept


class _Unfit(Exception):
    """Why an instance may not be saved."""


def choose(runs: Sequence[BenchRun], note: Note) -> list[Choice]:
    """For each signature, sizes and device model, the fastest instance that may be saved.

    A winner also serves the shapes around its own, so it must pass a default sweep, and must not have failed
    anywhere in the runs. Times that can be ranked come before those that are too noisy.
    """
    status = Status()
    with closing(WinnerSweeps(note)) as sweeps:
        vetting, refusals = _Vetting(runs, sweeps, status, note), -1
        while refusals != vetting.refusals:  # One that fails at a later split_k loses its earlier wins too.
            refusals = vetting.refusals
            choices = [_choice(run, ranking, vetting) for run in runs for ranking in run.rankings]
    status.clear()
    ordered = sorted(filter(None, choices), key=lambda c: (bool(c.rival), c.winner.seconds), reverse=True)
    return sorted({choice.winner.key: choice for choice in ordered}.values(), key=lambda c: c.winner.key)


def _choice(run: BenchRun, ranking: Ranking, vetting: _Vetting) -> Choice | None:
    model = next((device.name for device in run.devices if str(device) == ranking.device), ranking.device)
    timed = [entry for entry in ranking.entries if entry.samples and entry.role != "baseline"]
    for place, entry in enumerate(timed):
        member = run.instances[entry.label]
        if swept := vetting.passed(entry, member, model):
            keys = {name: getattr(ranking.problem, name) or 1 for name in ("m", "n", "k", "batch")}
            keys |= {name: getattr(entry, name) for name in ("id", "name", "pack", "split_k", "seconds")}
            keys |= {"signature": ranking.signature, "device": model, "fingerprint": swept}
            rivals = (
                rival
                for rival in timed[place + 1 :]
                if rival.is_final == entry.is_final
                and not vetting.is_refused(rival, run.instances[rival.label])
                and is_in_doubt(entry.samples, rival.samples)
            )
            return Choice(msgspec.convert(keys, Winner), member, next(rivals, None))
    return None


def require_replaceable(path: Path) -> None:
    """An earlier selection may be replaced. Any other file is left alone."""
    if path.exists() and path.stat().st_size:
        try:
            read_selection(path)
        except MusterError as error:
            raise MusterError(f"{error}; name another file, or remove this one") from None


def save(path: Path, choices: Sequence[Choice]) -> SelectionFile:
    return write_selection(
        path,
        (choice.winner for choice in choices),
        packs={pack for choice in choices for pack in choice.member.packs},
        plugins={plugin for choice in choices for plugin in choice.member.plugins},
    )


def stale(selection: SelectionFile) -> Iterable[tuple[Winner, str]]:
    """The winners that are no longer what was timed, each with the reason."""
    present, found = Present(), {}
    for winner in selection.winners:
        if (key := (f"{winner.pack}/{winner.name}", winner.id, winner.fingerprint)) not in found:
            found[key] = present.find(*key, selection.packs, selection.plugins)
        if isinstance(change := found[key], str):
            yield winner, change
