"""The pytest plugin inside a sweep's xdist workers. Every worker collects the controller's frozen plan."""

import pickle
from typing import Any

import msgspec
import pytest

from muster import MusterError
from muster_sweep.execution.lifetime import die_with_parent
from muster_sweep.runs.crew import Crew

_CREW = pytest.StashKey[Crew]()


def pytest_configure(config: pytest.Config) -> None:
    if given := getattr(config, "workerinput", None):
        die_with_parent(given["muster_controller"])
        config.stash[_CREW] = crew = Crew(given["workerid"])
        config.add_cleanup(crew.close)


class BatchItem(pytest.Item):
    """Some of the plan's batches. Results travel as they come, in reports of their own."""

    def __init__(self, *, assignments: bytes, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._assignments = assignments

    def runtest(self) -> None:
        for assignment in pickle.loads(self._assignments):
            for update in self.config.stash[_CREW].check(assignment):
                payload = msgspec.msgpack.encode(update)
                report = pytest.TestReport(
                    self.nodeid, self.location, {}, "passed", None, "call", muster_update=payload
                )
                self.ihook.pytest_runtest_logreport(report=report)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> str:
        return str(
            excinfo.value if isinstance(excinfo.value, MusterError) else excinfo.getrepr(style="native")
        )


def pytest_collection_modifyitems(
    session: pytest.Session, config: pytest.Config, items: list[pytest.Item]
) -> None:
    for number, assignments in enumerate(getattr(config, "workerinput", {}).get("muster_plan", ())):
        items.append(BatchItem.from_parent(session, name=f"batch-{number}", assignments=assignments))
