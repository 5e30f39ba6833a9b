"""Matching typed tuples to instances, and saying what is nearest when none matches."""

from collections.abc import Iterable
from functools import cached_property
from operator import attrgetter

from muster.catalogue.query import glob_matcher, having, named
from muster.catalogue.suites import TypedTest
from muster.catalogue.view import View
from muster.errors import MusterError
from muster.model import epilogues
from muster.model.instance import Instance
from muster.model.signature import Signature, flow_text, written

_types = attrgetter("a", "b", "out", "ds", "acc", "operation")


def differences(test: TypedTest, instance: Instance) -> list[str]:
    """The ways in which an instance differs from a tuple. It matches if there are none."""
    found = _signature_differences(test, instance.signature)
    if test.split not in (None, instance.split):
        found.append(f"split is {instance.split}, not {test.split}")
    if test.instances and not glob_matcher(test.instances)(instance.name):
        found.append(f"its name is not {' or '.join(test.instances)}")
    return found


def _signature_differences(test: TypedTest, theirs: Signature) -> list[str]:
    ours = test.signature
    operation, epilogue = (ours.operation, ours.epilogue) if ours else (test.operation, test.epilogue)
    found = [f"op is {theirs.operation.name}"] if operation not in (None, theirs.operation) else []
    if ours:
        wanted, actual = ours.operands, theirs.operands
        for name in wanted | actual:
            if name not in actual or name not in wanted:
                found.append(f"it has no {name}" if name in wanted else f"it has {name}")
            elif wanted[name] != actual[name]:
                found.append(f"{name} is {actual[name]}, not {wanted[name]}")
        if ours.acc != theirs.acc:
            found.append(f"acc is {theirs.acc}, not {ours.acc}")
    if epilogue and not epilogues.same(epilogue, theirs.epilogue):
        found.append(f"epilogue is {theirs.epilogue}, not {epilogue}")
    for key, value in test.details:
        if (own := getattr(theirs, key)) != value:
            found.append(f"{key} is {_described(own)}, not {_described(value)}")
    return found


def _described(detail: object) -> str:
    return flow_text(written(detail)) if detail else "left out"


class Matcher:
    """Finds each tuple's instances."""

    def __init__(self, instances: Iterable[Instance]) -> None:
        self._instances = View.of(instances)

    def matching(self, test: TypedTest) -> View:
        """Raises MusterError, naming what is nearest, if the tuple matches nothing."""
        ours, types = test.signature, test.signature and _types(test.signature)

        def is_ours(theirs: Signature) -> bool:
            if not ours or test.details:
                return not _signature_differences(test, theirs)
            return _types(theirs) == types and epilogues.same(ours.epilogue, theirs.epilogue)

        found = having(self._instances, "signature", is_ours)
        if test.split:
            found = having(found, "traits", lambda traits: traits.split == test.split)
        if found := named(found, test.instances) if test.instances else found:
            return found
        gaps = sorted(((differences(test, i), i.name) for i in self._kinds), key=lambda gap: len(gap[0]))
        nearest = "".join(f"\n  {name}: {'; '.join(gap)}" for gap, name in gaps[:3])
        raise MusterError(
            f"{test} matches no registered instance. "
            + (f"Nearest:{nearest}" if gaps else "None is registered.")
        )

    @cached_property
    def _kinds(self) -> list[Instance]:
        """The first instance of each signature and split."""
        kinds: dict[object, Instance] = {}
        for instance in self._instances.first_of_each("signature", "traits"):
            kinds.setdefault((instance.signature, instance.split), instance)
        return list(kinds.values())
