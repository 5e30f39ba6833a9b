"""The options of a sweep that its command line leaves to the project, to `--resume` or to `--lf`."""

import argparse
import os
from pathlib import Path
from typing import Any

from muster.catalogue.project import enter_project
from muster.cli import options
from muster.terminal import counted, warn
from muster_sweep.store import history, schema
from muster_sweep.store.folders import SWEEP_FILE
from muster_sweep.store.results import open_run
from muster_sweep.store.writing import Store

_FILE_OPTIONS = ("pack", "suite", "problems", "since", "known")
_SOURCES = ("pack", "plugin", "suite")
#: These choose the code that a name stands for. Without them, `--lf` could pass other code of the same name.
_OF_CATALOGUE = ("MUSTER_CUTLASS_DIR", "MUSTER_CUTLASS_ARCHS")
#: These are about one command, and not about its run.
_PASSING = ("run", "resume", "exitfirst", "last_failed")


def completed(arguments: argparse.Namespace, store: Store) -> argparse.Namespace:
    """A run keeps its first command's options, and they stand in for those that `--resume` leaves out.

    The result also has `only`: the instances that `--lf` chose, as `pack/name`, or none for no such limit.
    """
    facts = store.facts()
    arguments = argparse.Namespace(**vars(arguments), only=[])
    if "arguments" in facts:
        vars(arguments).update(facts["arguments"] | _given(arguments))
        _restore_variables(facts)
    else:
        if arguments.last_failed:
            vars(arguments).update(_of_last_failures(given := _given(arguments)) | given)
        if not arguments.suite:
            options.take_project_sources(arguments)
        if not arguments.known and (known := enter_project().known):
            arguments.known = str(known)
    if "planned" not in facts:
        store.note(arguments=_given(arguments), catalogue=_catalogue_variables())
    arguments.problems = list(map(Path, arguments.problems or ()))
    return arguments


def _catalogue_variables() -> dict[str, str]:
    values = {name: os.environ.get(name) for name in _OF_CATALOGUE}
    return {
        name: _absolute(value) if name.endswith("_DIR") else value for name, value in values.items() if value
    }


def _restore_variables(facts: dict[str, Any]) -> None:
    stored = facts.get("catalogue", {})
    os.environ.update(
        {name: stored[name] for name in _OF_CATALOGUE if name in stored and name not in os.environ}
    )


def _given(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        key: _absolute(value) if key in _FILE_OPTIONS else value
        for key, value in vars(arguments).items()
        if value not in (None, []) and key not in _PASSING
    }


def _absolute(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_absolute, value))
    return str(Path(value).absolute() if Path(value).exists() else value)


def _of_last_failures(given: dict[str, Any]) -> dict[str, Any]:
    """The latest sweep's options, since other sizes or another seed could miss its failures."""
    folder = history.latest(SWEEP_FILE)
    with schema.reading(folder) as database:
        facts = schema.facts(database)
    _restore_variables(facts)
    # A merged run has no options, but it has these.
    earlier = {key: facts["definition"][key] for key in ("level", "seed")} | facts.get("arguments", {})
    failed = [r for r in open_run(folder).instances if r.verdict.failed and not r.is_cut_short]
    if failed:
        warn(f"running the {counted(len(failed), 'instance')} that failed in {folder}")
    else:
        warn(f"no instance failed in {folder}, so all are run")
    dropped = ("shard", "since", *(_SOURCES if given.keys() & _SOURCES else ()))
    kept = {key: value for key, value in earlier.items() if key not in dropped}
    return kept | {"only": [f"{result.pack}/{result.name}" for result in failed]}
