"""The pytest items that typed tests become."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from muster import Instance, Manifest, MusterError
from muster.catalogue.suites import TypedTest
from muster.terminal import one_line, printable
from muster_sweep.batches.executors import Executors
from muster_sweep.batches.records import Update
from muster_sweep.execution.health import Unhealthy
from muster_sweep.planning.coverage import Coverage
from muster_sweep.planning.hosts import Host
from muster_sweep.planning.plan import Plan
from muster_sweep.planning.preparing import Ready
from muster_sweep.planning.settings import Settings
from muster_sweep.reporting.text import declaration_text, finding_text
from muster_sweep.verdicts import Verdict
from pytest_muster.plugin import CASES_PROPERTY, TUPLE_PROPERTY

_EXECUTORS = pytest.StashKey[Executors]()


class _Item(pytest.Item):
    def __init__(self, *, name: str, parent: pytest.Collector, **keywords: Any) -> None:
        # pytest 9.2 splits the brackets off an id that it reads from --lf's cache, but not off a name.
        super().__init__(name=name, parent=parent, nodeid=f"{parent.nodeid}::{name}", **keywords)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, MusterError):
            return printable(str(excinfo.value))
        return super().repr_failure(excinfo, style)


class FailingItem(_Item):
    """A failure that collection found, such as a tuple that matches nothing."""

    def __init__(self, *, message: str, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._message = message

    def runtest(self) -> None:
        raise MusterError(self._message)


class TupleItem(_Item):
    """One tuple's problems, on one instance or a few."""

    def __init__(
        self,
        *,
        test: TypedTest,
        instances: Sequence[Instance],
        manifest: Manifest,
        item_count: int,
        **keywords: Any,
    ) -> None:
        """`item_count` is the number of items that the tuple has."""
        super().__init__(**keywords)
        self._tuple = f"{item_count} {test}"
        self._test, self._instances, self._manifest = test, instances, manifest
        self.extra_keyword_matches.update(word for i in instances for word in (i.name, i.target))

    def _updates(self, plan: Plan) -> Iterator[Update]:
        """Each xdist worker takes the device of its own number, among those that can run a batch."""
        config = self.config
        if _EXECUTORS not in config.stash:
            config.stash[_EXECUTORS] = Executors()
            config.add_cleanup(config.stash[_EXECUTORS].close)
        worker = int(getattr(config, "workerinput", {}).get("workerid", "gw0").removeprefix("gw"))
        for item in plan.items:
            device = item.devices[worker % len(item.devices)]
            for batch in item.batches:
                try:
                    yield from config.stash[_EXECUTORS].check(
                        plan.batch(batch, device, {}), plan.specs[device]
                    )
                except Unhealthy as cause:
                    raise MusterError(
                        f"{device} failed its health check, so no kernel is blamed: {cause}"
                    ) from None

    def runtest(self) -> None:
        option = self.config.option
        settings = Settings(level=option.muster_level, timeout=option.muster_timeout, workers=1)
        coverage = Coverage(self._instances, self._test.problems, str(self._test))
        plan = Plan(self._manifest, coverage, [Host(self._manifest)], settings)
        verdicts: dict[int, tuple[Verdict, str]] = {}
        for covered, state in plan.prepare(coverage):
            if isinstance(state, Ready):
                plan.add(covered, state, covered.jobs)
            else:
                verdicts[covered.number] = state.verdict, state.reason
        plan.close()
        details: dict[int, list[str]] = {}
        not_run: dict[str, None] = {}
        cases, overturned = 0, []
        for update in self._updates(plan):
            cases += update.cases
            not_run |= {f"{case}: {why}": None for _, case, launches, _, why in update.others if not launches}
            for number, finding in update.findings:
                details.setdefault(number, []).append(finding_text(finding))
            for number, declaration in update.measured.items():
                details[number].append(declaration_text(declaration))
            overturned += [
                f"{name}, which ran before this test: {finding_text(f)}" for _, name, f in update.overturned
            ]
            verdicts |= {number: (verdict, reason) for number, verdict, reason in update.finished}
        self.user_properties += [(CASES_PROPERTY, cases), (TUPLE_PROPERTY, self._tuple)]
        if not_run:
            self.add_report_section("call", "cases not run", "\n".join(map(one_line, not_run)))
        failures = [
            "\n".join(
                filter(None, [f"{self._instances[number].name}: {verdict}", *details.get(number, ()), reason])
            )
            for number, (verdict, reason) in sorted(verdicts.items())
            if verdict.failed
        ]
        if failures or overturned:
            raise MusterError("\n\n".join(failures + overturned))
        if not cases:
            pytest.skip(one_line("{}: {}".format(*verdicts[0])))
