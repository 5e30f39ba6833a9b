"""A bench run, from its requests to its stored results."""

import statistics
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from importlib.metadata import version
from pathlib import Path

from msgspec.structs import replace

from muster import Device, Instance, Manifest, Problem, Unavailable
from muster.launch.fingerprints import Fingerprints
from muster.model.instance import Renewer
from muster.packs.records import record
from muster.terminal import Status, warn
from muster_sweep.diagnosis.origins import origins
from muster_sweep.execution.supervisor import ExecutorError, Supervisor
from muster_sweep.planning.preparing import Builder, Settled
from muster_sweep.planning.settings import Settings
from muster_sweep.planning.specs import make_spec
from muster_sweep.planning.unavailable import verdict_without_device
from muster_sweep.store.folders import new_folder
from muster_sweep.timing.bench_file import BenchWriter, EndLine, StartLine, open_bench, refuse_existing
from muster_sweep.timing.contenders import CHANGED, Contender
from muster_sweep.timing.device_lock import device_lock
from muster_sweep.timing.ranking import Ranker
from muster_sweep.timing.requests import BenchRequest
from muster_sweep.timing.results import BenchInstance, BenchRun, Ranking, Role
from muster_sweep.timing.workloads import Workload, group_workloads

#: The baseline of CUDA devices, unless another is named.
CUBLAS = "cublas"
#: If the finalists' samples typically spread more than this, something disturbed them.
_DISTURBED_SPREAD = 0.10
#: The share of an executor's memory for reference products, which every data contract and split_k reuses.
_REFERENCE_SHARE = 1 / 10


class Benchmark:
    """Makes one bench run. Of a sweep's settings, it uses the level and the timeout.

    `baseline` names a plugin; None means cuBLAS wherever it applies, and "" means none.
    Unless `drops_slow` is set, every instance that passes gets the final rounds.
    """

    def __init__(
        self,
        manifest: Manifest,
        settings: Settings,
        *,
        device: str | None,
        baseline: str | None,
        drops_slow: bool,
    ) -> None:
        self._manifest, self._settings, self._drops_slow = manifest, settings, drops_slow
        self._device, self._baseline = device, baseline
        self._contenders: dict[tuple[str, str], Contender] = {}
        self._fingerprints = Fingerprints()
        self.notes: list[str] = []
        self.errors: list[str] = []

    def run(self, requests: Iterable[BenchRequest], targets: Sequence[str], folder: Path | None) -> BenchRun:
        started = time.monotonic()
        folder = folder or new_folder()
        refuse_existing(folder)
        workloads = group_workloads((self._contender(request.instance), request) for request in requests)
        has_gpu = any(workload.device and workload.device.target != "host" for workload in workloads)
        for workload in workloads:
            workload.limits_host = (workload.limits_host or has_gpu) and "host" not in targets
        self._add_baselines(workloads)
        devices = self._build(workloads)
        start = StartLine(
            muster=version("kernel-muster"),
            started=time.strftime("%Y-%m-%dT%H:%M:%S%z"),
            level=self._settings.level,
            targets=tuple(targets),
            devices=tuple(devices),
        )
        writer = BenchWriter(folder, start)
        writer.add(map(_stored_instance, self._contenders.values()))
        spreads = []
        try:
            for ranking in self._rank(workloads, devices):
                writer.add([ranking])
                spreads += [entry.spread or 0 for entry in ranking.entries if entry.is_final]
        except ExecutorError as error:
            self.errors.append(str(error))
        if spreads and (spread := statistics.median(spreads)) > _DISTURBED_SPREAD:
            self.notes.append(
                f"samples typically spread by {spread:.0%}: something else may be using the device"
            )
        errors = (*self._manifest.errors, *self._manifest.devices.errors, *self.errors)
        seconds = round(time.monotonic() - started, 3)
        writer.add([EndLine(seconds=seconds, notes=tuple(self.notes), errors=errors)])
        return open_bench(folder)

    def _contender(self, instance: Instance, role: Role = "candidate") -> Contender:
        key = instance.pack, instance.name
        if key not in self._contenders:
            self._contenders[key] = contender = Contender(instance, role, None)
            try:
                contender.device = self._device_for(instance)
            except Unavailable as reason:
                contender.exclusion = verdict_without_device(instance, self._manifest, reason), str(reason)
        return self._contenders[key]

    def _device_for(self, instance: Instance) -> Device:
        for device in self._manifest.devices.running(instance):
            if self._device in (None, str(device)):
                return device
        raise Unavailable(f"{instance.target} code does not run on {self._device}")

    def _add_baselines(self, workloads: Sequence[Workload]) -> None:
        name = self._baseline
        if name is None and any(each.device and each.device.backend == "cuda" for each in workloads):
            name = CUBLAS
        if not name:
            return
        manifest = Manifest.load(plugins=[name])
        if (plugin := manifest.plugins.named(name)).state != "ok":
            self.notes.append(f"there is no baseline: {plugin}")
        by_computation = defaultdict(list)
        for instance in manifest:
            by_computation[instance.computation].append(instance)
        for workload in (workload for workload in workloads if workload.device):
            for instance in by_computation[workload.computation]:
                contender = self._contender(instance, "baseline")
                if contender.role == "candidate":
                    contender.role = "both"
                if contender.device == workload.device:
                    workload.contenders.setdefault(contender, set())

    def _build(self, workloads: Sequence[Workload]) -> list[Device]:
        """Build only the contenders that can run one of their problems. Return their devices."""
        runnable = (workload.partition()[0] for workload in workloads)
        needed = list(dict.fromkeys(contender for contenders in runnable for contender in contenders))
        # The ids are taken before the builds, since a file may change at any time.
        first_ids = [contender.instance.id for contender in needed]
        with _status() as status:
            wanted = [(contender.instance, [contender.device]) for contender in needed if contender.device]
            builds = list(Builder(self._manifest, status).build(wanted))
        fingerprints, renew = self._fingerprints, Renewer()
        for contender, built in zip(needed, builds, strict=True):
            if isinstance(built, Settled):
                contender.exclusion = built.verdict, built.reason
            else:
                contender.built, contender.fingerprint = built, fingerprints.of(built)
                contender.files = list(fingerprints.files(built))
        for contender, first_id in zip(needed, first_ids, strict=True):
            if renew(contender.instance).id != first_id:
                contender.exclusion = CHANGED
        return sorted({contender.device for contender in needed if contender.device}, key=str)

    def _rank(self, workloads: Sequence[Workload], devices: Sequence[Device]) -> Iterator[Ranking]:
        rankers: dict[Device, Ranker] = {}
        with ExitStack() as stack, _status() as status:
            # Locks are taken in one order, so that two runs cannot wait for each other.
            for device in devices:
                stack.enter_context(device_lock(device))
                spec = make_spec(self._manifest, device, None, 1, self.notes.append)
                spec = replace(spec, kept=int(spec.memory * _REFERENCE_SHARE))
                if remark := spec.backend.busy(device):
                    warn(remark)
                    self.notes.append(remark)
                supervisor = stack.enter_context(closing(Supervisor(spec)))
                rankers[device] = Ranker(supervisor, self._settings, self._drops_slow, self._fingerprints)
            for number, workload in enumerate(workloads, 1):
                status.show(f"Timing {number:,} of {len(workloads):,}: {Problem(**workload.given)}")
                factors, entries = workload.partition()
                if factors and workload.device:
                    entries += rankers[workload.device].run(workload, factors)
                yield workload.ranking(entries)


def _stored_instance(contender: Contender) -> BenchInstance:
    found = origins(contender.instance)
    return BenchInstance(
        record=record(contender.instance),
        plugins=tuple(name for kind, name in found if kind == "plugin"),
        packs=tuple(file for kind, file in found if kind == "pack"),
        fingerprint=contender.fingerprint,
    )


@contextmanager
def _status() -> Iterator[Status]:
    status = Status()
    try:
        yield status
    finally:
        status.clear()
