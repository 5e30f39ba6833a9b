"""Matching typed tuples to instances, and saying what is nearest when none matches."""

from collections.abc import Iterable

from msgspec.structs import replace

from muster import epilogues
from muster.errors import MusterError
from muster.instance import Instance, Signature
from muster.query import glob_matcher
from muster.suites import TypedTest


def differences(test: TypedTest, instance: Instance) -> list[str]:
    """The ways in which an instance falls short of a tuple. It matches if there are none."""
    ours, theirs = test.signature, instance.signature
    found = [f"op is {theirs.operation.name}"] if ours.operation != theirs.operation else []
    wanted, actual = ours.operands, theirs.operands
    for name in wanted | actual:
        if name not in actual or name not in wanted:
            found.append(f"it has no {name}" if name in wanted else f"it has {name}")
        elif wanted[name] != actual[name]:
            found.append(f"{name} is {actual[name]}, not {wanted[name]}")
    if ours.acc != theirs.acc:
        found.append(f"acc is {theirs.acc}, not {ours.acc}")
    if not epilogues.same(ours.epilogue, theirs.epilogue):
        found.append(f"epilogue is {theirs.epilogue}, not {ours.epilogue}")
    if test.split not in (None, instance.split):
        found.append(f"split is {instance.split}, not {test.split}")
    if test.instances and not glob_matcher(test.instances)(instance.name):
        found.append(f"its name is not {' or '.join(test.instances)}")
    return found


class Matcher:
    """Finds each tuple's instances."""

    def __init__(self, instances: Iterable[Instance]) -> None:
        self._by_types: dict[Signature, list[Instance]] = {}
        for instance in instances:
            self._by_types.setdefault(replace(instance.signature, epilogue=""), []).append(instance)

    def matching(self, test: TypedTest) -> list[Instance]:
        """Raises MusterError, naming what is nearest, if the tuple matches nothing."""
        candidates = self._by_types.get(replace(test.signature, epilogue=""), [])
        if found := [instance for instance in candidates if not differences(test, instance)]:
            return found
        kinds = {(i.signature, i.split): i for group in self._by_types.values() for i in reversed(group)}
        gaps = sorted(((differences(test, i), i.name) for i in kinds.values()), key=lambda gap: len(gap[0]))
        nearest = "".join(f"\n  {name}: {'; '.join(gap)}" for gap, name in gaps[:3])
        raise MusterError(
            f"{test} matches no registered instance. "
            + (f"Nearest:{nearest}" if gaps else "None is registered.")
        )
