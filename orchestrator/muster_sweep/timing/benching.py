"""A bench run, from its selection to its stored results."""

import fcntl
import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from muster import Device, Instance, Manifest, Problem, Unavailable
from muster.cache import cache_folder
from muster.launch.fingerprints import Fingerprints
from muster.model.instance import InstanceStep, Renewer
from muster.packs.records import record
from muster.terminal import Status, warn
from muster_sweep.cases.case import Case
from muster_sweep.execution.supervisor import ExecutorError, Supervisor
from muster_sweep.planning.preparing import Builder, Settled
from muster_sweep.planning.specs import make_spec
from muster_sweep.store.folders import new_folder
from muster_sweep.timing import results
from muster_sweep.timing.contenders import CHANGED, Contest, Entrant, contests
from muster_sweep.timing.ranking import Referee, Settings, ranking_of, unranked
from muster_sweep.timing.results import BenchRun, Member, Ranking
from muster_sweep.verdicts import Verdict

#: The baseline of CUDA devices, unless another is named.
CUBLAS = "cublas"
#: If the finalists' samples typically spread more than this, something disturbed them.
_DISTURBED = 0.10
#: The share of an executor's memory for reference products, which every data contract and split_k reuses.
_KEPT_SHARE = 1 / 10
#: The most multiply-adds of a problem that the host is not spared. It is launched dozens of times.
HOST_WORK_LIMIT = 1 << 27

#: An instance, its problems, and whether they are a suite's own.
Wish = tuple[Instance, Sequence[Problem], bool]


class Bench:
    """`baseline` names a plugin; None means cuBLAS wherever it applies, and "" none."""

    def __init__(
        self, manifest: Manifest, settings: Settings, device: str | None, baseline: str | None
    ) -> None:
        self._manifest, self._settings, self._device, self._baseline = manifest, settings, device, baseline
        self._entrants: dict[tuple[str, str], Entrant] = {}
        self._fingerprints = Fingerprints()
        self.notes: list[str] = []
        self.errors: list[str] = []

    def run(self, wishes: Iterable[Wish], targets: Sequence[str], folder: Path | None) -> BenchRun:
        started = time.monotonic()
        folder = folder or new_folder()
        results.refuse_existing(folder)
        found = contests(
            (self._entrant(instance), problems, in_suite) for instance, problems, in_suite in wishes
        )
        has_gpu = any(contest.device and contest.device.target != "host" for contest in found)
        for contest in found:
            contest.spares_host = (contest.spares_host or has_gpu) and "host" not in targets
        self._add_baselines(found)
        devices = self._build(found)
        start = results.Start(
            muster=version("kernel-muster"),
            started=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            level=self._settings.level,
            targets=tuple(targets),
            devices=tuple(devices),
        )
        writer = results.Writer(folder, start)
        writer.add(map(_member, self._entrants.values()))
        spreads = []
        try:
            for ranking in self._rank(found, devices):
                writer.add([ranking])
                spreads += [entry.spread or 0 for entry in ranking.entries if entry.is_final]
        except ExecutorError as error:
            self.errors.append(str(error))
        if spreads and (spread := statistics.median(spreads)) > _DISTURBED:
            self.notes.append(
                f"samples typically spread by {spread:.0%}: something else may be using the device"
            )
        errors = (*self._manifest.errors, *self._manifest.devices.errors, *self.errors)
        seconds = round(time.monotonic() - started, 3)
        writer.add([results.End(seconds=seconds, notes=tuple(self.notes), errors=errors)])
        return results.open_bench(folder)

    def _entrant(self, instance: Instance, role: results.Role = "candidate") -> Entrant:
        if (key := (instance.pack, instance.name)) not in self._entrants:
            self._entrants[key] = entrant = Entrant(instance, role, None)
            try:
                able = self._manifest.devices.running(instance)
                entrant.device = next(
                    (device for device in able if self._device in (None, str(device))), None
                )
                if not entrant.device:
                    raise Unavailable(f"{instance.target} code does not run on {self._device}")
            except Unavailable as reason:
                entrant.retired = Verdict.no_device, str(reason)
        return self._entrants[key]

    def _add_baselines(self, found: Sequence[Contest]) -> None:
        name = self._baseline
        if name is None and any(contest.device and contest.device.backend == "cuda" for contest in found):
            name = CUBLAS
        if not name:
            return
        manifest = Manifest.load(plugins=[name])
        if (plugin := manifest.plugins.named(name)).state != "ok":
            self.notes.append(f"there is no baseline: {plugin}")
        by_signature = defaultdict(list)
        for instance in manifest:
            by_signature[instance.signature].append(instance)
        for contest in found:
            for instance in by_signature[contest.signature] if contest.device else ():
                entrant = self._entrant(instance, "baseline")
                entrant.role = "both" if entrant.role == "candidate" else entrant.role
                if entrant.device == contest.device:
                    contest.entrants.setdefault(entrant, set())

    def _build(self, found: Sequence[Contest]) -> list[Device]:
        """Build only those that can run one of their problems. Return their devices."""
        needed = list(dict.fromkeys(entrant for contest in found for entrant in _able(contest)[0]))
        ids = [entrant.instance.id for entrant in needed]  # Taken first, since a file may change at any time.
        with _status() as status:
            wanted = [(entrant.instance, [entrant.device]) for entrant in needed if entrant.device]
            builds = list(Builder(self._manifest, status).build(wanted))
        fingerprints, renew = self._fingerprints, Renewer()
        for entrant, built in zip(needed, builds, strict=True):
            if isinstance(built, Settled):
                entrant.retired = built.verdict, built.reason
            else:
                entrant.built, entrant.fingerprint = built, fingerprints.of(built)
                entrant.files = list(fingerprints.files(built))
        for entrant, first_id in zip(needed, ids, strict=True):
            if renew(entrant.instance).id != first_id:
                entrant.retired = CHANGED
        return sorted({entrant.device for entrant in needed if entrant.device}, key=str)

    def _rank(self, found: Sequence[Contest], devices: Sequence[Device]) -> Iterator[Ranking]:
        referees: dict[Device, Referee] = {}
        with ExitStack() as stack, _status() as status:
            # Locks are taken in one order, so that two runs cannot wait for each other.
            for device in devices:
                stack.enter_context(_alone_on(device))
                spec = make_spec(self._manifest, device, None, 1, self.notes.append)
                spec = replace(spec, kept=int(spec.memory * _KEPT_SHARE))
                if remark := spec.backend.busy(device):
                    warn(remark)
                    self.notes.append(remark)
                supervisor = stack.enter_context(closing(Supervisor(spec)))
                referees[device] = Referee(supervisor, self._settings, self._fingerprints)
            for done, contest in enumerate(found):
                status.show(f"Timing {done + 1:,} of {len(found):,}: {Problem(**contest.given)}")
                factors, entries = _able(contest)
                if factors and contest.device:
                    entries += referees[contest.device].run(contest, factors)
                yield ranking_of(contest, entries)


def _able(contest: Contest) -> tuple[dict[Entrant, list[int]], list[results.Entry]]:
    """As `unranked`, but a baseline does not run alone, and the host may be spared a large problem."""
    factors, entries = unranked(contest)
    if all(entrant.role == "baseline" for entrant in factors):
        return {}, entries
    is_limited = contest.spares_host and contest.device and contest.device.target == "host"
    if is_limited and Case(**contest.given).work(contest.signature.computation) > HOST_WORK_LIMIT:
        reason = f"past the host's work limit of {HOST_WORK_LIMIT:,} multiply-adds; --target host lifts it"
        return {}, entries + [entrant.entry(Verdict.unsupported, reason=reason) for entrant in factors]
    return factors, entries


def _member(entrant: Entrant) -> Member:
    instance = entrant.instance
    used = [instance, *(s.callee for s in instance.all_steps() if isinstance(s, InstanceStep) and s.callee)]
    return Member(
        record=record(instance),
        plugins=tuple(dict.fromkeys(i.plugin for i in used if i.plugin)),
        packs=tuple(dict.fromkeys(i.file for i in used if i.file and not i.plugin)),
        fingerprint=entrant.fingerprint,
    )


@contextmanager
def _status() -> Iterator[Status]:
    status = Status()
    try:
        yield status
    finally:
        status.clear()


@contextmanager
def _alone_on(device: Device) -> Iterator[None]:
    """Wait until no other bench run that shares this cache is using a device."""
    path = cache_folder() / "locks" / f"{device.backend}-{device.index}"
    with ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            fcntl.flock(lock := stack.enter_context(path.open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            warn(f"waiting for another `muster bench` to finish with {device}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        except OSError as error:
            warn(f"other bench runs cannot be kept off {device}: {error}")
        yield
