"""The pytest items that typed tests become."""

from pathlib import Path
from typing import Any

import pytest

from muster import Instance, Manifest, MusterError
from muster.suites import TypedTest
from muster.terminal import one_line, printable
from muster_sweep.reporting.text import finding_text
from muster_sweep.runs.crew import Crew
from muster_sweep.runs.plan import Job, Settings, make_plan
from muster_sweep.runs.sweeping import check_settings
from pytest_muster.plugin import CASES_PROPERTY

_CREW = pytest.StashKey[Crew]()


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
        self, *, test: TypedTest, instances: list[Instance], manifest: Manifest, **keywords: Any
    ) -> None:
        super().__init__(**keywords)
        self._test, self._instances, self._manifest = test, instances, manifest
        self.extra_keyword_matches.update(word for i in instances for word in (i.name, i.target))

    def _crew(self) -> Crew:
        config = self.config
        if _CREW not in config.stash:
            config.stash[_CREW] = Crew(getattr(config, "workerinput", {}).get("workerid", ""))
            config.add_cleanup(config.stash[_CREW].close)
        return config.stash[_CREW]

    def runtest(self) -> None:
        option = self.config.option
        settings = Settings(level=option.muster_level, timeout=option.muster_timeout, workers=1)
        check_settings(settings)
        jobs = [Job(instance, self._test.problems, str(self._test)) for instance in self._instances]
        details: dict[int, list[str]] = {}
        not_run: dict[str, None] = {}
        cases = 0
        for assignment in make_plan(self._manifest, jobs, settings).assignments:
            for update in self._crew().check(assignment):
                cases += update.cases
                not_run |= {
                    f"{case}: {why}": None for _, case, launches, _, why in update.others if not launches
                }
                for number, finding in update.findings:
                    details.setdefault(number, []).append(finding_text(finding))
                for number, verdict, reason in update.finished:
                    jobs[number].verdict, jobs[number].reason = verdict, reason
        self.user_properties.append((CASES_PROPERTY, cases))
        if not_run:
            self.add_report_section("call", "cases not run", "\n".join(map(one_line, not_run)))
        failures = [
            "\n".join(
                filter(None, [f"{job.instance.name}: {job.verdict}", *details.get(number, ()), job.reason])
            )
            for number, job in enumerate(jobs)
            if job.verdict is None or job.verdict.failed
        ]
        if failures:
            raise MusterError("\n\n".join(failures))
        if not cases:
            pytest.skip(one_line(f"{jobs[0].verdict}: {jobs[0].reason}"))
