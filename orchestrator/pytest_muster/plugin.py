"""pytest's hooks. They do nothing in a run that has no Muster suite."""

import re
from collections import Counter
from pathlib import Path

import pytest

from pytest_muster.declaration import Declaration

_SUFFIXES = (".muster.yaml", ".muster.yml", ".muster.json")
#: A report's user property: how many cases its item checked.
CASES_PROPERTY = "muster_cases"
#: A report's user property: how many items its tuple has, a space, and the tuple.
TUPLE_PROPERTY = "muster_tuple"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("muster")
    group.addoption(
        "--muster-level", choices=("quick", "default", "deep"), default="default", help="how hard to check"
    )
    group.addoption(
        "--muster-timeout", type=float, metavar="SECONDS", help="the time that one launch may take"
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_named = file_path.suffix.lower() in (".yaml", ".yml", ".json") and parent.session.isinitpath(file_path)
    if file_path.name.lower().endswith(_SUFFIXES) or (is_named and _has_version(file_path)):
        from pytest_muster.collectors import SuiteFile

        return SuiteFile.from_parent(parent, path=file_path)
    return None


def _has_version(path: Path) -> bool:
    """A suite or a pack that is named on the command line needs no special suffix, only the version."""
    return (
        re.search(rb'(?im)(^(\xef\xbb\xbf)?muster|"muster")[ \t]*:(?!\s*["{[]\D)', path.read_bytes())
        is not None
    )


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str, obj: object) -> pytest.Collector | None:
    if type(obj) is Declaration:
        from pytest_muster.collectors import DeclaredSuite

        return DeclaredSuite.from_parent(collector, name=name, declaration=obj)
    return None


def pytest_sessionfinish(session: pytest.Session) -> None:
    """A run must not pass if all of its typed tests were skipped, or all of one tuple's."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.exitstatus != pytest.ExitCode.OK or not reporter or "skipped" not in reporter.stats:
        return
    reports = (*reporter.stats["skipped"], *reporter.stats.get("passed", ()))
    counts = [
        value for r in reports for key, value in getattr(r, "user_properties", ()) if key == CASES_PROPERTY
    ]
    if counts and not any(counts):
        reporter.write_line("\nmuster: no case ran", red=True)
        session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        return
    properties = (dict(getattr(report, "user_properties", ())) for report in reporter.stats["skipped"])
    for text, count in Counter(found.get(TUPLE_PROPERTY, "") for found in properties).items():
        item_count, _, test = text.partition(" ")
        if item_count == str(count):
            reporter.write_line(f"\nmuster: {test!a} was not run by any of its instances", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
