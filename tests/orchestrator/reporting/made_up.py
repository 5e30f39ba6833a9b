"""Runs that no sweep made, for reports that are too large or too odd to get from one."""

from pathlib import Path

from msgspec.structs import replace

from muster import Device
from muster_sweep.reporting import commands, data
from muster_sweep.reporting.diff import sides
from muster_sweep.reporting.page import sweep
from muster_sweep.store.results import Result, Run
from muster_sweep.timing import bench_file
from muster_sweep.timing import results as timings
from muster_sweep.verdicts import FailureMap, Finding, Verdict

#: Text that means something to HTML, XML, Markdown, a spreadsheet, a terminal or a shell.
HOSTILE = [
    "</script><script>document.title='owned'</script><!--<script>",
    "\"'><img src=x onerror=\"document.title='owned'\">&amp;]]><rows/>",
    "=cmd|' /C calc'!A0",
    "@team #1 [a](http://example.invalid) **b** `c` ``` | \\| <b>d</b> $e$",
    "line\n```\n# heading\n<h1>x</h1>\r\n~~~",
    "\x1b[2J\x1b]0;owned\x07\x9b\u202e\uffff\u2028",
    "-$(touch owned);`touch owned`;{{7*7}}",
    "+" + "`" * 300 + "\n" + "`" * 300 + "\n<h1>x</h1>",
]
LAST_COLUMN = FailureMap("m=40,n=72,k=8", (0, 40), (0, 71, 72), ("09",), (16, 32))


def result(name, verdict="passed", **fields):
    verdict = Verdict(verdict)
    cases = 0 if verdict in ("no_device", "unsupported", "untested") else 10
    findings = ()
    if verdict.failed and cases:
        case = "m=1,n=8,k=8"
        findings = (
            Finding(verdict, "out[0, 7] is 3", case, f"muster repro {name} --case {case}", LAST_COLUMN),
        )
    counts = {"cases": cases, "failed": 2 * len(findings), "launches": cases, "not_run": 0}
    usual = {"pack": "lib", "id": f"id-{name}", "target": "sm_90", "reason": "", "findings": findings}
    return Result(name=name, verdict=verdict, **counts | usual | fields)


def record(result, **keys):
    types = {"op": "gemm", "a": "f16:row", "b": "f16:col", "ds": [], "out": "f16:row", "acc": "f32"}
    names = {key: getattr(result, key) for key in ("name", "id", "pack", "target")}
    return names | types | {"epilogue": "identity", "tile": [16, 32, 8], "stages": 2, "split": "none"} | keys


def hostile_results():
    for number, text in enumerate(HOSTILE):
        findings = (Finding(Verdict.wrong, text, "m=1", text, LAST_COLUMN),)
        yield result(text, "wrong", pack=text, target=text, findings=findings, id=str(number))
        yield result(text, "known", pack="known", reason=text, id=f"known-{number}")


class Runs:
    """Makes runs, and has the reports read their records from here."""

    def __init__(self, monkeypatch):
        self._records = {}
        for module in (data, sweep, sides):
            monkeypatch.setattr(module, "records", lambda run: iter(self._records[run.folder]))

    def __call__(self, results, contract=lambda result: {}, **fields):
        results, folder = tuple(results), Path(f"run-{len(self._records)}")
        self._records[folder] = [record(each, **contract(each)) for each in results]
        usual = {"errors": (), "notes": (), "not_run": {}, "targets": (), "level": "default", "seed": 0}
        usual |= {"devices": ("cuda:0 (a GPU)",), "seconds": 1.5}
        return Run(folder=folder, instances=results, **usual | fields)


def rendered(run, format):
    writers = commands.SWEEP_WRITERS if isinstance(run, Run) else commands.BENCH_WRITERS
    return "".join(line + "\n" for line in writers[format](run))


def timed(name, microseconds, **fields):
    samples = tuple(microseconds * 1e-6 * factor for factor in (0.999, 1, 1.001))
    usual = {"pack": "lib", "id": f"id-{name}", "verdict": Verdict.passed, "is_final": True}
    return timings.RankingEntry(name=name, samples=samples, **usual | fields)


def cublas(microseconds):
    return timed("gemm_f16", microseconds, pack="cublas", role="baseline")


def broken(name, **fields):
    return replace(timed(name, 1), samples=(), verdict=Verdict.wrong, **fields)


def write_bench(
    folder,
    entries_by_sizes,
    signature="gemm a=f16:row b=f16:col out=f16:row acc=f32 epilogue=identity",
    notes=(),
):
    """After m, n and k, a key may have pairs of a name and a value, such as ("beta", 0)."""
    device = Device(backend="cuda", index=0, name="a GPU", target="sm_90", sm_count=132, memory=1 << 30)
    writer = bench_file.BenchWriter(
        folder, bench_file.StartLine(muster="0", started="today", level="quick", devices=(device,))
    )
    for (m, n, k, *more), entries in entries_by_sizes.items():
        writer.add(
            [timings.BenchInstance(record=record(result(e.name, pack=e.pack, id=e.id))) for e in entries]
        )
        sizes = {
            "given": {"m": m, "n": n, "k": k, **dict(more)},
            "flops": 2 * m * n * k,
            "bytes": 2 * (m * k + k * n + m * n),
        }
        writer.add(
            [timings.Ranking(device="cuda:0", signature=signature, entries=timings.ranked(entries), **sizes)]
        )
    writer.add([bench_file.EndLine(seconds=2.0, notes=notes)])
    return folder
