"""What a bench run's page shows."""

from collections.abc import Iterator, Sequence

from muster.model.signature import SCALARS
from muster.terminal import one_line, printable
from muster_sweep.reporting.bench import device_names, sizes_text, tally
from muster_sweep.reporting.page import Contracts, page
from muster_sweep.reporting.page.phrases import parts_of
from muster_sweep.timing import text
from muster_sweep.timing.noise import is_in_doubt
from muster_sweep.timing.results import BenchRun, Ranking

_COLUMNS = (
    *("name", "pack", "verdict", "role", "ranking", "device", "signature", "problem", "scalars", "is_noisy"),
    *(
        "parts",
        "contract",
        "split_k",
        "is_final",
        "seconds",
        "spread",
        "tflops",
        "gbps",
        "reason",
        "findings",
    ),
)
_PLAIN_ENTRIES = 3


def _is_noisy(ranking: Ranking) -> bool:
    """Whether `select` would doubt its best instance."""
    timed = [entry for entry in ranking.entries if entry.samples and entry.role != "baseline"]
    return any(
        other.is_final == timed[0].is_final and is_in_doubt(timed[0].samples, other.samples)
        for other in timed[1:]
    )


def _rows(run: BenchRun, contracts: Contracts) -> Iterator[Sequence[object]]:
    described = {
        label: (parts_of(instance.record), contracts.add(instance.record))
        for label, instance in run.instances.items()
    }
    for number, ranking in enumerate(run.rankings):
        given = ranking.shown_problem.given()
        problem = sizes_text(ranking), " ".join(f"{name}={given[name]}" for name in SCALARS if name in given)
        workload = number, ranking.device, ranking.signature, *problem, int(_is_noisy(ranking))
        for entry in ranking.entries:
            reason = printable(entry.reason)
            title = one_line(f"at {' '.join(problem)}".rstrip())
            finding = {"title": title, "message": reason, "repro": one_line(entry.repro)}
            yield (
                *(entry.name, entry.pack, str(entry.verdict), entry.role, *workload),
                *(*described[entry.label], entry.split_k, int(entry.is_final)),
                *(entry.seconds, entry.spread, ranking.tflops(entry), ranking.gbps(entry)),
                *(("", [finding]) if entry.verdict.failed else (reason, [])),
            )


def bench_page(run: BenchRun) -> Iterator[str]:
    idle = "".join(f" on {target}" for target in run.idle_targets)
    facts = {
        "run": run,
        "status": run.exit_status,
        "word": {0: "PASSED", 1: "FAILED"}.get(run.exit_status, "NOTHING WAS TIMED" + idle),
        "tally": tally(run),
        "setting": f"On {', '.join(device_names(run)) or 'no device'}; started {run.started}",
        "noisy": sum(map(_is_noisy, run.rankings)),
        "has_dropped": any(e.samples and not e.is_final for r in run.rankings for e in r.entries),
        "plain": text.as_text(run, _PLAIN_ENTRIES),
    }
    contracts = Contracts()
    return page("bench", _COLUMNS, _rows(run, contracts), contracts, {}, facts)
