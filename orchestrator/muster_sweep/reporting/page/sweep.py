"""What a sweep's page shows."""

from collections.abc import Iterator, Sequence

from muster.terminal import one_line, printable
from muster_sweep.cases.case import parse_case
from muster_sweep.reporting import text
from muster_sweep.reporting.contracts import signature_of, tile_of
from muster_sweep.reporting.page import Contracts, page
from muster_sweep.reporting.page.phrases import parts_of
from muster_sweep.store.results import Run, records
from muster_sweep.verdicts import Finding, Verdict, numerics_line, sizes_of

_COLUMNS = (
    *("name", "pack", "target", "verdict", "cases", "failed", "carried"),
    *("signature", "tile", "stages", "split", "device", "reason", "findings", "numerics", "largest"),
    *("parts", "contract"),
)
_LINES_SHOWN = 20
#: Only this many instances keep their maps, or a library that fails throughout would swamp a browser.
MOST_MAPPED = 2000


def _finding(finding: Finding, keeps_map: bool) -> dict[str, object]:
    where = finding.map if keeps_map else None
    return {
        "title": text.finding_title(finding),
        "message": printable(finding.message),
        "repro": one_line(finding.repro),
        "map": where,
        "mapped": where and sizes_of(parse_case(where.case)),
    }


def _rows(run: Run, contracts: Contracts) -> Iterator[Sequence[object]]:
    explained = [*text.failures(run), *(r for r in run.instances if r.verdict is Verdict.known)]
    mapped = {(result.pack, result.name) for result in explained[:MOST_MAPPED]}
    parts: dict[str, str] = {}
    for result, record in zip(run.instances, records(run), strict=True):
        if (signature := signature_of(record)) not in parts:
            parts[signature] = parts_of(record)
        yield (
            *(result.name, result.pack, result.target, str(result.verdict), result.cases, result.failed),
            int(result.carried),
            *(signature, tile_of(record), record["stages"], record["split"], result.device),
            text.own_reason(result),
            [_finding(finding, (result.pack, result.name) in mapped) for finding in result.findings],
            numerics_line(result.numerics) if result.numerics else "",
            str(result.largest or ""),
            *(parts[signature], contracts.add(record)),
        )


def sweep_page(run: Run) -> Iterator[str]:
    facts = {
        "run": run,
        "status": run.exit_status,
        "word": text.status_word(run),
        "tally": text.tally(run),
        "setting": f"{text.setting(run)}; seed {run.seed}",
        "reach": text.reach(run),
        "groups": text.neither_passed_nor_failed(run),
        "not_run": text.cases_not_run(run),
        "most": _LINES_SHOWN,
        "plain": text.as_text(run, _LINES_SHOWN),
    }
    extras = {"idle": list(map(one_line, run.idle_targets)), "imprecise": text.IMPRECISE}
    contracts = Contracts()
    return page("sweep", _COLUMNS, _rows(run, contracts), contracts, extras, facts)
