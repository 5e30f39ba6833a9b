"""What differs between two sides."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from msgspec import Struct, field

from muster import MusterError
from muster.packs.records import fixed_defaults
from muster_sweep.reporting.contracts import Record
from muster_sweep.reporting.diff.sides import InstanceSummary, Side
from muster_sweep.verdicts import Verdict

#: Keys of a record that are no part of the contract.
_UNCOMPARED = ("name", "pack", "id", "supported", "reason")


class Edit(Struct, frozen=True, gc=False):
    """`key` is a path such as `launch[0].shared`."""

    key: str
    old: Any
    new: Any


class Pair(Struct, frozen=True, gc=False):
    """An instance of the new side, and its counterpart on the old side if it has one."""

    old: InstanceSummary | None
    new: InstanceSummary
    #: Empty if all that changed is the bytes of its binaries, or an instance that it launches.
    edits: tuple[Edit, ...] = ()

    @property
    def was(self) -> Verdict | None:
        return self.old.result.verdict if self.old and self.old.result else None


class Loss(Struct, frozen=True):
    """A signature that has no instance left for some targets."""

    signature: str
    targets: list[str]
    #: The targets for which it still has one.
    remaining: list[str]


class Diff(Struct):
    old: Side
    new: Side
    added: list[InstanceSummary] = field(default_factory=list)
    removed: list[InstanceSummary] = field(default_factory=list)
    renamed: list[Pair] = field(default_factory=list)
    changed: list[Pair] = field(default_factory=list)
    unchanged: int = 0
    lost: list[Loss] = field(default_factory=list)
    new_failures: list[Pair] = field(default_factory=list)
    no_longer_run: list[Pair] = field(default_factory=list)
    fixes: list[Pair] = field(default_factory=list)
    now_known: list[Pair] = field(default_factory=list)
    still_failing: list[Pair] = field(default_factory=list)
    new_errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def regressions(self) -> int:
        return len(self.new_failures) + len(self.no_longer_run) + len(self.new_errors) + len(self.lost)


def compare(old: Side, new: Side) -> Diff:
    diff = Diff(old, new, lost=_losses(old, new), notes=[*old.notes, *new.notes])
    # A pack without a name takes its file's name. So if each side has one pack, their names are ignored.
    is_one_pack = all(len({instance.pack for instance in side.instances}) == 1 for side in (old, new))
    key: Callable[[InstanceSummary], Hashable] = (
        (lambda i: i.name) if is_one_pack else (lambda i: (i.pack, i.name))
    )
    before, after = _positions(old, key), _positions(new, key)
    gone: dict[str, list[int]] = defaultdict(list)
    for name, position in reversed(before.items()):
        if name not in after:
            gone[old.instances[position].id].append(position)
    changed: dict[int, int] = {}
    for name, position in after.items():
        instance, earlier = new.instances[position], None
        if name in before:
            earlier = old.instances[before[name]]
            if earlier.id == instance.id:
                diff.unchanged += 1
            else:
                changed[position] = before[name]
        elif gone.get(instance.id):
            earlier = old.instances[gone[instance.id].pop()]
            diff.renamed.append(Pair(earlier, instance))
        else:
            diff.added.append(instance)
        if old.run and instance.result:
            _judge(diff, Pair(earlier, instance), instance.result.verdict)
    diff.removed = [old.instances[position] for position in sorted(p for ps in gone.values() for p in ps)]
    diff.changed = sorted(_changes(old, new, changed), key=lambda pair: not pair.edits)
    _compare_runs(diff)
    return diff


def _positions(side: Side, key: Callable[[InstanceSummary], Hashable]) -> dict[Hashable, int]:
    positions: dict[Hashable, int] = {}
    for position, instance in enumerate(side.instances):
        if positions.setdefault(key(instance), position) != position:
            raise MusterError(f"{side.path} has two instances called {instance.pack}/{instance.name}")
    return positions


def _judge(diff: Diff, pair: Pair, verdict: Verdict) -> None:
    was = pair.was
    had_failed = was is not None and was.failed
    if verdict.failed:
        (diff.still_failing if had_failed else diff.new_failures).append(pair)
    elif verdict is Verdict.passed:
        if had_failed or was is Verdict.known:
            diff.fixes.append(pair)
    elif verdict is Verdict.known:
        if was is not Verdict.known:
            diff.now_known.append(pair)
    elif was not in (None, Verdict.no_device, Verdict.unsupported):
        diff.no_longer_run.append(pair)


def _compare_runs(diff: Diff) -> None:
    old, new = diff.old.run, diff.new.run
    if old and new:
        earlier = set(old.errors)
        diff.new_errors = [error for error in new.errors if error not in earlier]
        for name in ("level", "seed", "shard"):
            if (first := getattr(old, name)) != (second := getattr(new, name)):
                diff.notes.append(f"the runs differ in their {name}: {first}, and then {second}")
        diff.notes += [
            f"the sweep in {run.folder} did not finish" for run in (old, new) if run.seconds is None
        ]
    elif old or new:
        diff.notes.append("only one side is a run, so no verdicts were compared")


def _family(target: str) -> str:
    """sm_90, sm_90a and compute_90 count as one target, as do gfx942 and gfx942:xnack-."""
    return re.sub(r"^(?:sm|compute)_(\d+)[a-z]?$", r"sm_\1", target).partition(":")[0]


def _losses(old: Side, new: Side) -> list[Loss]:
    before: dict[str, set[str]] = defaultdict(set)
    after: dict[str, set[str]] = defaultdict(set)
    for side, targets in ((old, before), (new, after)):
        for instance in side.instances:
            targets[instance.signature].add(instance.target)
    losses = []
    for signature in sorted(before):
        served = set(map(_family, after[signature]))
        if lost := sorted(target for target in before[signature] if _family(target) not in served):
            losses.append(Loss(signature, lost, sorted(after[signature])))
    return losses


def _changes(old: Side, new: Side, changed: Mapping[int, int]) -> Iterator[Pair]:
    """`changed` maps new positions to old ones."""
    if not changed:
        return
    # Old contracts are read only as far as needed, so few are held if the sides have the same order.
    unread, held = old.contracts(set(changed.values())), {}
    for position, later in new.contracts(changed):
        while changed[position] not in held:
            old_position, contract = next(unread)
            held[old_position] = json.dumps(contract)
        earlier, later = _aligned(json.loads(held.pop(changed[position])), later)
        keys = (key for key, value in later.items() if key not in _UNCOMPARED and earlier[key] != value)
        edits = tuple(edit for key in keys for edit in _edits(key, earlier[key], later[key]))
        yield Pair(old.instances[changed[position]], new.instances[position], edits)


def _aligned(old: Record, new: Record) -> tuple[Record, Record]:
    """A key that one record lacks is of a later release. It has its default there, if that is known."""
    if old.keys() == new.keys():
        return old, new
    defaults = fixed_defaults()
    keys = [key for key in {**new, **old} if key in defaults or (key in old and key in new)]
    earlier, later = ({key: each.get(key, defaults.get(key)) for key in keys} for each in (old, new))
    return earlier, later


def _edits(key: str, old: Any, new: Any) -> Iterator[Edit]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        is_record = key == "numerics" or (key.endswith("]") and next(iter(old)) == next(iter(new)))
        if is_record:
            old, new = _aligned(old, new)
        for name in old | new:
            yield from _edits(f"{key}.{name}", old.get(name), new.get(name))
    elif isinstance(old, list) and isinstance(new, list) and key.endswith(("prepare", "launch", ".args")):
        if len(old) == len(new):
            for index, pair in enumerate(zip(old, new, strict=True)):
                yield from _edits(f"{key}[{index}]", *pair)
        else:
            yield Edit(f"len({key})", len(old), len(new))
    elif isinstance(old, str) and isinstance(new, str) and key.endswith(("].module", "].library", ".source")):
        if PurePath(old).name != PurePath(new).name:  # Their folders differ from one checkout to the next.
            yield Edit(key, PurePath(old).name, PurePath(new).name)
    else:
        yield Edit(key, old, new)
