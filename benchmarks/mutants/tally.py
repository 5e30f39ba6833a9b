"""What the methods have found so far, which a folder's results.jsonl holds with a line for each run."""

import json
from pathlib import Path

from methods import BROKEN, HAZARD, METHODS, PASSED, SEEDS, SWEEPS, TIMED_OUT, shows_fault

TITLES = ("Quiet", "Default, seed 0", "Seed 1", "Seed 2", "Deep", "racecheck")


def original_of(name: str) -> str:
    return name.partition("__")[0] + "__original"


class Tally:
    def __init__(self, folder: Path) -> None:
        self.names = [entry["name"] for entry in json.loads((folder / "pack.json").read_text())["instances"]]
        self.mutants = [name for name in self.names if name != original_of(name)]
        self._file = folder / "results.jsonl"
        self._file.touch()
        self._runs = list(map(json.loads, self._file.read_text().splitlines()))

    def add(self, method: str, seconds: float, outcomes: dict[str, str]) -> None:
        self._runs.append({"method": method, "seconds": seconds, "outcomes": outcomes})
        with self._file.open("a") as file:
            print(json.dumps(self._runs[-1]), file=file)

    def outcomes(self, method: str) -> dict[str, str]:
        """Each instance's latest."""
        return {n: o for run in self._runs if run["method"] == method for n, o in run["outcomes"].items()}

    def _found_in(self, outcomes: dict[str, str]) -> set[str]:
        """A method that fails an original says nothing of its mutants."""
        failed = {name for name, outcome in outcomes.items() if shows_fault(outcome)}
        return {name for name in failed if original_of(name) not in failed}

    def found(self, method: str) -> set[str]:
        """The deep level has the default level's cases, so it is not run on what every seed finds."""
        found = self._found_in(self.outcomes(method))
        if method == "deep" and self.outcomes(method):
            found |= self.found_by_every_seed() - self.outcomes(method).keys()
        return found

    def found_by_every_seed(self) -> set[str]:
        found = [self.found(seed) for seed in SEEDS if self.outcomes(seed)]
        return set.intersection(*found) if found else set()

    def faulty(self) -> set[str]:
        """The mutants that any run has shown to be so. The others may be harmless."""
        return set().union(*(self._found_in(run["outcomes"]) for run in self._runs))

    def failing(self) -> set[str]:
        """Those of them whose launches have gone wrong in any run."""
        runs = ({n: o for n, o in run["outcomes"].items() if o != HAZARD} for run in self._runs)
        return set().union(*map(self._found_in, runs))

    def errors(self) -> list[str]:
        return [
            f"ERROR: {method} on {name}: {outcome}"
            for method in METHODS
            for name, outcome in self.outcomes(method).items()
            if outcome.startswith(BROKEN)
            or (method in SWEEPS and name == original_of(name) and shows_fault(outcome))
        ]

    def _cell(self, method: str, faulty: set[str]) -> str:
        found = faulty & self.found(method)
        tried = found | faulty & self.outcomes(method).keys()
        if not tried:
            return "-"
        return (
            f"{len(found)} ({len(found) / len(faulty):.0%})"
            if tried == faulty
            else f"{len(found)} of {len(tried)}"
        )

    def table(self) -> list[str]:
        libraries = dict.fromkeys(name.partition("_")[0] for name in self.names)
        rows = [["Library", "Kernels", "Mutants", "Shown faulty", *TITLES], ["---"] * (4 + len(TITLES))]
        for title, start in (*((library, library) for library in libraries), ("**All**", "")):
            mutants = {name for name in self.mutants if name.startswith(start)}
            faulty = mutants & self.faulty()
            counts = (len(set(map(original_of, mutants))), len(mutants), len(faulty))
            rows.append([title, *map(str, counts), *(self._cell(method, faulty) for method in METHODS)])
        failing = self.failing()
        rows.append(["Seen to fail", "", "", str(len(failing)), *(self._cell(m, failing) for m in METHODS)])
        latest = {run["method"]: f"{run['seconds']:.0f} for {len(run['outcomes'])}" for run in self._runs}
        rows.append(["Seconds", "", "", "", *(latest.get(method, "-") for method in METHODS)])
        return [f"| {' | '.join(row)} |" for row in rows]

    def remarks(self) -> list[str]:
        lines = []
        for name in sorted(self.faulty()):
            if missed := [s for s in SEEDS if name in self.outcomes(s).keys() - self.found(s)]:
                shown = {
                    r["method"]: r["outcomes"][name]
                    for r in self._runs
                    if name in self._found_in(r["outcomes"])
                }
                how = next(iter(shown.values())).splitlines()[0][:120]
                lines.append(f"- {name}: missed by {', '.join(missed)}; shown by {', '.join(shown)} ({how})")
        if slow := [name for name, outcome in self.outcomes("racecheck").items() if outcome == TIMED_OUT]:
            lines.append(f"- racecheck ran out of time on {len(slow)}")
        for name, outcome in self.outcomes("racecheck").items():
            if name == original_of(name) and outcome != PASSED:
                lines.append(f"- racecheck does not pass {name} ({outcome}), so its mutants are left out")
        return lines
