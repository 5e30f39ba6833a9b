"""JUnit XML, as CI servers read it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from html import escape

from msgspec import Struct

from muster.terminal import one_line, printable
from muster_sweep.reporting import text
from muster_sweep.store.results import Result, Run
from muster_sweep.verdicts import Verdict, numerics_line


class JunitCase(Struct, frozen=True):
    """A `testcase` element."""

    group: str
    name: str
    #: "failure", "error", "skipped", or empty for a pass.
    outcome: str = ""
    type: str = ""
    message: str = ""
    details: str = ""
    properties: dict[str, object] = {}


def outcome_of(verdict: Verdict) -> str:
    if verdict.failed:
        return "failure"
    return "" if verdict is Verdict.passed else "skipped"


def _attributes(**values: object) -> str:
    return "".join(f' {key}="{escape(one_line(value))}"' for key, value in values.items())


def _text(content: str) -> str:
    return escape(printable(content), quote=False)


def _element(case: JunitCase) -> str:
    """The schema of Jenkins's xUnit has no `properties` in a test case, so they are lines of its output."""
    output = [f"{name}: {one_line(value)}" for name, value in case.properties.items()]
    inner = ""
    if case.outcome:
        attributes = _attributes(type=case.type, message=case.message)
        inner = f"<{case.outcome}{attributes}>{_text(case.details)}</{case.outcome}>"
    elif case.details:
        output.append(case.details)
    if lines := "\n".join(output):
        inner += f"<system-out>{_text(lines)}</system-out>"
    return f"<testcase{_attributes(classname=case.group, name=case.name)}>{inner}</testcase>"


def junit_lines(name: str, seconds: float | None, cases: Callable[[], Iterable[JunitCase]]) -> Iterator[str]:
    """`cases` is called twice, since the totals come first in the file."""
    counts = Counter(case.outcome for case in cases())
    totals = _attributes(
        name=name,
        tests=counts.total(),
        failures=counts["failure"],
        errors=counts["error"],
        time=f"{seconds or 0:.3f}",
    )
    yield '<?xml version="1.0" encoding="utf-8"?>'
    yield f"<testsuites{totals}><testsuite{totals}{_attributes(skipped=counts['skipped'])}>"
    yield from map(_element, cases())
    yield "</testsuite></testsuites>"


def run_errors(errors: Iterable[str]) -> Iterator[JunitCase]:
    """Failures that belong to no instance. Without them a CI server would show a failed run as green."""
    for number, error in enumerate(errors, 1):
        yield JunitCase("muster", f"error {number}", "error", "error", error.partition("\n")[0], error)


def _case(result: Result) -> JunitCase:
    is_explained = result.verdict.failed and result.findings
    cause = (result.findings[0].message if is_explained else result.reason).partition("\n")[0]
    if result.numerics and result.is_imprecise:
        cause = f"it passes with {numerics_line(result.numerics)}"
    carried = ["Carried from an earlier run."] * result.carried
    return JunitCase(
        f"{result.pack}.{result.target}",
        result.name,
        outcome_of(result.verdict),
        result.verdict,
        f"{text.verdict_text(result)}: {cause}",
        "\n".join(filter(None, (text.explanation(result), *carried))),
        {"cases": result.cases, "carried": "true"} if result.carried else {"cases": result.cases},
    )


def sweep_junit(run: Run) -> Iterator[str]:
    idle = [f"{text.status_word(run)}: {text.tally(run)}"] if run.exit_status > 1 else []

    def cases() -> Iterator[JunitCase]:
        yield from run_errors([*run.errors, *idle])
        yield from map(_case, run.instances)

    return junit_lines("muster sweep", run.seconds, cases)
