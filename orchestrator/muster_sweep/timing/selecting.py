"""Choosing the winners of bench runs, and saving them."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from muster import Device, Instance, Manifest, MusterError, Problem, Unavailable
from muster.calling.selection_file import Checked, SelectionFile, Winner, read_selection, write_selection
from muster.launch.fingerprints import Fingerprints, fingerprint
from muster.model.instance import Renewer
from muster.terminal import Status
from muster_sweep.planning.preparing import Builder, Settled
from muster_sweep.timing.noise import is_in_doubt
from muster_sweep.timing.results import NO_DEVICE, BenchInstance, BenchRun, Ranking, RankingEntry
from muster_sweep.timing.staleness import CurrentInstances
from muster_sweep.timing.winner_sweeps import WinnerSweeps

Note = Callable[[str], None]

_UNSEEN = (
    "it may open files as it runs, and a change in those would go unnoticed, since this system allows "
    "neither seccomp's notifications nor ptrace; run `muster select` where one of them is allowed"
)


class Choice(Struct, frozen=True):
    winner: Winner
    stored: BenchInstance
    #: An entry that may really be faster, if the times are too noisy to rank the two.
    doubt: RankingEntry | None
    problem: Problem
    checked: Checked = Checked()


class _Eligibility:
    """Decides whether instances may be saved as winners, and remembers each decision."""

    def __init__(self, runs: Sequence[BenchRun], sweeps: WinnerSweeps, status: Status, note: Note) -> None:
        self._sweeps, self._status, self._note, self._current = sweeps, status, note, CurrentInstances()
        #: The verdicts of the instances that failed, by id. Having had no usable device does not count.
        self._failed = {
            entry.id: entry.verdict
            for run in runs
            for ranking in run.rankings
            for entry in ranking.entries
            if entry.verdict.failed and entry.role != "baseline" and ranking.device != NO_DEVICE
        }
        #: The label, id and timed fingerprint of each instance that may not be saved.
        self._refused: set[tuple[str, str, str]] = set()
        #: The fingerprint that passed a sweep, by those three and the device model and split_k.
        self._passed: dict[tuple[str, str, str, str, int], str] = {}
        #: What was swept, by those three and the device model.
        self._swept: dict[tuple[str, str, str, str], tuple[Manifest, Instance, Device]] = {}

    @property
    def refusals(self) -> int:
        return len(self._refused)

    def is_refused(self, entry: RankingEntry, stored: BenchInstance) -> bool:
        return (entry.label, entry.id, stored.fingerprint) in self._refused

    def passed(self, entry: RankingEntry, stored: BenchInstance, model: str) -> str | None:
        """The fingerprint of what passed its sweeps, or None if the instance is passed over."""
        key = entry.label, entry.id, stored.fingerprint
        for split_k in dict.fromkeys((1, entry.split_k)):
            if key not in self._refused and (*key, model, split_k) not in self._passed:
                try:
                    self._passed[*key, model, split_k] = self._sweep(entry, stored, model, split_k)
                except _Ineligible as cause:
                    self._refuse(key, str(cause))
        return None if key in self._refused else self._passed[*key, model, 1]

    def _refuse(self, key: tuple[str, str, str], cause: str) -> None:
        self._refused.add(key)
        self._status.clear()
        self._note(f"{key[0]} is passed over: {cause}")

    def checked(self, choices: Sequence[Choice]) -> dict[str, Checked]:
        """By label, the winners' environment, and what they open when swept or on the problems they won."""
        won, found = defaultdict(list), {}
        for choice in choices:
            winner = choice.winner
            won[winner.label, winner.id, choice.stored.fingerprint, winner.device].append(choice.problem)
        for key, problems in won.items():
            manifest, built, device = self._swept[key]
            may_open = Fingerprints().may_open_files(built)
            failure = self._sweeps.failure_on(manifest, built, device, problems) if may_open else None
            found[key[0]] = self._sweeps.checked(manifest, built)
            opened = found[key[0]].opened
            if cause := failure or (opened.change(opened.binaries) if opened.is_complete else _UNSEEN):
                self._refuse(key[:3], cause)
        return found

    def _sweep(self, entry: RankingEntry, stored: BenchInstance, model: str, split_k: int) -> str:
        if entry.id in self._failed:
            raise _Ineligible(f"its verdict is {self._failed[entry.id]} on another problem or split_k")
        found = self._current.find(entry.label, entry.id, stored.fingerprint, stored.packs, stored.plugins)
        if isinstance(found, str):
            raise _Ineligible(found)
        manifest, instance = found
        try:
            device = min(manifest.devices.running(instance), key=lambda device: device.name != model)
        except Unavailable as reason:
            raise _Ineligible(f"it must pass a sweep, which cannot run here: {reason}") from None
        (built,) = Builder(manifest, self._status).build([(instance, [device])])
        if isinstance(built, Settled):
            raise _Ineligible(f"it cannot be loaded: {built.reason}")
        swept = stored.fingerprint or fingerprint(built)
        self._status.show(f"Sweeping {entry.label}")
        if failure := self._sweeps.failure(manifest, built, device, split_k if split_k > 1 else None):
            raise _Ineligible(failure)
        if fingerprint(built) != swept or Renewer()(instance).id != entry.id:
            raise _Ineligible("its files changed while it was swept")
        self._swept[entry.label, entry.id, stored.fingerprint, model] = manifest, built, device
        return swept


class _Ineligible(Exception):
    """Why an instance may not be saved."""


def choose(runs: Sequence[BenchRun], note: Note) -> list[Choice]:
    """For each signature, sizes and device model, the fastest instance that may be saved.

    A winner also serves the shapes around its own, so it must pass a default sweep, and must not have failed
    anywhere in the runs. Where several runs timed a problem, times that can be ranked are preferred to
    noisy ones.
    """
    status = Status()
    with closing(WinnerSweeps(note)) as sweeps:
        eligibility, refusals = _Eligibility(runs, sweeps, status, note), -1
        # An instance that fails at a later split_k loses its earlier wins, so repeat until none is refused.
        while refusals != eligibility.refusals:
            refusals = eligibility.refusals
            choices = [_choice(run, ranking, eligibility) for run in runs for ranking in run.rankings]
            if refusals == eligibility.refusals:
                checked = eligibility.checked(list(filter(None, choices)))
    status.clear()
    best: dict[object, Choice] = {}
    for choice in sorted(filter(None, choices), key=_preference, reverse=True):  # The most preferred stays.
        best[choice.winner.key] = replace(choice, checked=checked[choice.winner.label])
    return sorted(best.values(), key=lambda choice: choice.winner.key)


def _preference(choice: Choice) -> tuple[bool, float]:
    return choice.doubt is not None, choice.winner.seconds


def _choice(run: BenchRun, ranking: Ranking, eligibility: _Eligibility) -> Choice | None:
    model = next((device.name for device in run.devices if str(device) == ranking.device), ranking.device)
    timed = [entry for entry in ranking.entries if entry.samples and entry.role != "baseline"]
    for position, entry in enumerate(timed):
        stored = run.instances[entry.label]
        if swept := eligibility.passed(entry, stored, model):
            keys = {name: getattr(ranking.problem, name) or 1 for name in ("m", "n", "k")}
            keys["batch"] = ranking.problem.batch or ranking.problem.groups or 1
            keys |= {name: getattr(entry, name) for name in ("id", "name", "pack", "split_k", "seconds")}
            keys |= {"signature": ranking.signature, "device": model, "fingerprint": swept}
            doubts = (
                other
                for other in timed[position + 1 :]
                if other.is_final == entry.is_final
                and not eligibility.is_refused(other, run.instances[other.label])
                and is_in_doubt(entry.samples, other.samples)
            )
            problem = replace(ranking.problem, split_k=entry.split_k)
            return Choice(msgspec.convert(keys, Winner), stored, next(doubts, None), problem)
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
        packs={pack for choice in choices for pack in choice.stored.packs},
        plugins={plugin for choice in choices for plugin in choice.stored.plugins},
        checked={choice.winner.label: choice.checked for choice in choices},
    )
