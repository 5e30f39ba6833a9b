"""What a bench run's page shows."""

from collections.abc import Iterator, Sequence

from muster.terminal import one_line, printable
from muster_sweep.reporting.bench import device_names, tally
from muster_sweep.reporting.page import page
from muster_sweep.timing import text
from muster_sweep.timing.results import BenchRun

_COLUMNS = (
    *("name", "pack", "verdict", "role", "ranking", "device", "signature", "problem"),
    *("split_k", "is_final", "seconds", "spread", "tflops", "gbps", "reason", "findings"),
)
_PLAIN_ENTRIES = 3


def _rows(run: BenchRun) -> Iterator[Sequence[object]]:
    for number, ranking in enumerate(run.rankings):
        workload = number, ranking.device, ranking.signature, str(ranking.problem)
        for entry in ranking.entries:
            finding = {
                "title": f"at {ranking.problem}",
                "message": printable(entry.reason),
                "repro": one_line(entry.repro),
            }
            yield (
                *(entry.name, entry.pack, str(entry.verdict), entry.role, *workload),
                *(entry.split_k, int(entry.is_final)),
                *(entry.seconds, entry.spread, ranking.tflops(entry), ranking.gbps(entry)),
                *(("", [finding]) if entry.verdict.failed else (entry.reason, [])),
            )


def bench_page(run: BenchRun) -> Iterator[str]:
    idle = "".join(f" on {target}" for target in run.idle_targets)
    facts = {
        "run": run,
        "status": run.exit_status,
        "word": {0: "PASSED", 1: "FAILED"}.get(run.exit_status, "NOTHING WAS TIMED" + idle),
        "tally": tally(run),
        "setting": f"On {', '.join(device_names(run)) or 'no device'}; started {run.started}",
        "plain": text.as_text(run, _PLAIN_ENTRIES),
    }
    return page("bench", _COLUMNS, _rows(run), {}, facts)
