"""Collecting suites: one item for each tuple and instance that matches it."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

from muster import Instance, Manifest, MusterError, Unavailable, why_unsupported
from muster.catalogue import suites
from muster.catalogue.matching import Matcher
from muster.catalogue.plugins import Plugins
from muster.catalogue.project import enter_project
from muster.catalogue.suites import Suite, TypedTest
from muster.files.kinds import is_suite
from muster.terminal import one_line, printable
from pytest_muster.declaration import Declaration
from pytest_muster.items import FailingItem, TupleItem

#: Past this many matches in one suite, items take several instances each: every worker collects them all.
MAX_ITEMS = 3000

_MANIFESTS = pytest.StashKey[dict[tuple[tuple[Path, ...], tuple[str, ...]], Manifest]]()


class _SuiteCollector(pytest.Collector):
    def read(self) -> Suite:
        raise NotImplementedError

    def collect(self) -> list[pytest.Item]:
        try:
            suite = enter_project(self.path.parent).completed(self.read())
            manifests = self.config.stash.setdefault(_MANIFESTS, {})
            if (key := (suite.packs, suite.plugins)) not in manifests:
                manifests[key] = Manifest.load(*key)
            return list(self._items(suite, manifests[key]))
        except MusterError as error:
            raise self.CollectError(printable(str(error))) from None

    def _items(self, suite: Suite, manifest: Manifest) -> Iterator[pytest.Item]:
        if manifest.errors:
            yield FailingItem.from_parent(self, name="plugins", message="\n".join(manifest.errors))
        matcher, seen = Matcher(manifest), Counter[str]()
        matches: list[tuple[TypedTest, Sequence[Instance]]] = []

        def name_of(test: TypedTest, *more: str) -> str:
            name = one_line(f"{test.name}[{'-'.join([*test.types, *more]) or 'any'}]")
            seen[name] += 1
            return name if seen[name] == 1 else f"{name[:-1]}-{seen[name]}]"

        for test in suite.tests:
            try:
                matches.append((test, _runnable(test, matcher.matching(test), manifest)))
            except MusterError as error:
                yield FailingItem.from_parent(self, name=name_of(test), message=str(error))
        size = -(-sum(len(instances) for _, instances in matches) // MAX_ITEMS)
        for test, instances in matches:
            for start in (starts := range(0, len(instances), size)):
                group = instances[start : start + size]
                label = group[0].name + (f"+{len(group) - 1}" if len(group) > 1 else "")
                yield TupleItem.from_parent(
                    self,
                    name=name_of(test, label),
                    test=test,
                    instances=group,
                    manifest=manifest,
                    item_count=len(starts),
                )


def _runnable(test: TypedTest, instances: Sequence[Instance], manifest: Manifest) -> Sequence[Instance]:
    """A tuple's instances. Raises MusterError unless one has a device and supports one of the problems."""
    reasons = []
    for instance in instances:
        try:
            count = manifest.devices.running(instance)[0].sm_count
        except Unavailable as reason:
            reasons.append(f"{instance.name}: {reason}")
            continue
        if not all(why_unsupported(instance, problem, sm_count=count) for problem in test.problems):
            return instances
        reasons.insert(0, f"{instance.name}: {why_unsupported(instance, test.problems[0], sm_count=count)}")
    raise MusterError(
        f"{test} matches only instances that cannot run it here:\n  " + "\n  ".join(reasons[:10])
    )


class SuiteFile(_SuiteCollector, pytest.File):
    def read(self) -> Suite:
        if not is_suite(self.path, limit=math.inf):
            return suites.suite_of_pack(self.path)
        return suites.read_suite(self.path, Plugins().operations)


class DeclaredSuite(_SuiteCollector):
    def __init__(self, *, declaration: Declaration, **keywords: Any) -> None:
        super().__init__(**keywords)
        self._declaration = declaration

    def read(self) -> Suite:
        declared = self._declaration
        tests = suites.tests_from_keys(
            {"name": self.name, **declared.keys}, Plugins().operations, self.path.parent
        )
        packs: Sequence[Path] = [self.path.parent / os.fspath(pack) for pack in declared.packs]
        return Suite(self.name, tuple(tests), tuple(packs), tuple(declared.plugins))
