"""From a first sign of failure to a finding: confirm it, name it, and shrink it."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from muster.model.computation import Computation
from muster.model.groups import explicit_sizes
from muster.model.signature import COUNTS
from muster_sweep.cases.case import Case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver
from muster_sweep.cases.grouping import made_explicit, sizes_in, with_sizes
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.cases.races import surroundings_of
from muster_sweep.checks.checker import Flags
from muster_sweep.diagnosis import races
from muster_sweep.diagnosis.blocks import block_at_fault
from muster_sweep.diagnosis.conclusion import Conclusion
from muster_sweep.diagnosis.simpler_groups import simpler_groups
from muster_sweep.execution.client import Client
from muster_sweep.execution.outcomes import Explanation, Outcome
from muster_sweep.execution.supervisor import Death
from muster_sweep.verdicts import Verdict, sizes_of

#: Shrinking has a budget of work, so that its result does not depend on the machine's load. Any one of these
#: would use it up, in about a second: tries, multiply-adds, or executors that die.
_SHRINK_TRIES = 200
_SHRINK_WORK = {"host": 1e9, "device": 1e12}
_SHRINK_DEATHS = {"host": 30, "device": 3}
#: The launches that a repro of a failure that comes and goes asks for.
_REPRO_REPEATS = 2000
#: A case this small is cheap to describe with NumPy.
_SMALL_WORK = 1 << 28
_SMALL_OUTPUT = 1 << 21
_SMALL_FACTORS = 1 << 22
_LUCKY_SEEDS = 6
_UNREPEATED = "It did not recur on a rerun."
_MODES = {
    "refill": "after a call with other values at the same addresses. It keeps something from call to call.",
    "threads": "while another thread calls it too. Its calls share some state.",
    "streams": "beside another launch of it on a second stream. Its launches share some state.",
    "graph": "when it is replayed from a graph. Some of its work is done on the host, or off its stream.",
}


class Investigation:
    """One instance's failure on one case."""

    def __init__(self, client: Client, member: int) -> None:
        instance = client.instances[member]
        self._client, self._member, self._tile = client, member, instance.tile
        self._contract = data_contract(instance)
        self._deriver = Deriver(instance, self._contract, client.device, {})

    def conclude(self, case: Case, outcome: Outcome, first_case: Case) -> Conclusion | None:
        """None means that the instance is cleared. `first_case` is the first that it ran in that executor."""
        if case.surroundings not in ("quiet", "idle") and outcome.verdict is not Verdict.load_error:
            if isinstance(race := races.diagnose(self._client, self._member, case, outcome), Conclusion):
                return race
            if (in_quiet := self._try(race)).verdict.failed:
                case, outcome = race, in_quiet
        found = self._conclude(case, outcome, first_case)
        is_unsteady = found and (found.verdict is Verdict.nondeterministic or not found.is_confirmed)
        may_be_race = (
            (is_unsteady or self._may_be_late_work(found)) and outcome.flags and case.mode == "plain"
        )
        if may_be_race and (provoked := races.provoke(self._client, self._member, case, outcome)):
            return provoked
        if found and (width := _width_at_fault(found.case)):
            plain = replace(found.case, padding="odd" if self._contract.has_strides else "none", place="end")
            if not self._try(plain).verdict.failed:
                return replace(found, message=f"{found.message}\n{width}")
        if found and found.is_confirmed and found.verdict in (Verdict.wrong, Verdict.out_of_bounds):
            block = block_at_fault(self._contract.computation, found.case, self._passes)
            return replace(found, message=f"{found.message}\n{block}") if block else found
        return found

    def _may_be_late_work(self, found: Conclusion | None) -> bool:
        """Work that has left its stream may land in the next case's padding or inputs."""
        is_stray = bool(found and found.verdict in (Verdict.out_of_bounds, Verdict.input_modified))
        return is_stray and "late" in surroundings_of(self._client.instances[self._member])

    def _passes(self, case: Case) -> bool:
        """On several sets of values, since a shrunk case has few elements and may pass by chance."""
        others = (replace(case, seed=case.seed + step) for step in range(_LUCKY_SEEDS))
        return self._fit(case) == case and all(self._try(own).verdict is Verdict.passed for own in others)

    def _conclude(self, case: Case, outcome: Outcome, first_case: Case) -> Conclusion | None:
        if outcome.flags:
            return self._bad_result(case, outcome)
        if outcome.verdict is Verdict.hung:
            if first_case != case:
                self._try(first_case)  # A first call may take much longer.
            if self._try(case).verdict is Verdict.hung:
                return Conclusion(Verdict.hung, f"{outcome.detail}, twice", case)
            return Conclusion(Verdict.hung, f"{outcome.detail}. A rerun finished.", case, is_confirmed=False)
        if outcome.verdict is Verdict.crashed and outcome.is_fatal:
            return self._crash(case, outcome)
        if self._try(case).verdict.failed:
            return Conclusion(outcome.verdict, outcome.detail, case)
        return Conclusion(outcome.verdict, f"{outcome.detail}. {_UNREPEATED}", case, is_confirmed=False)

    def _fit(self, case: Case) -> Case | None:
        """The nearest case that the instance's contract allows, if there is one."""
        wanted = {name: getattr(case, name) for name in COUNTS}
        sizes = self._deriver.fit_sizes(wanted, case.padding)
        fitted = replace(case, **sizes) if sizes else None
        if fitted and (groups := self._contract.computation.groups) and explicit_sizes(case.group_sizes):
            fitted = made_explicit(groups, fitted)
        return fitted if fitted and shape_of_inputs(self._contract, fitted) else None

    def _try(self, case: Case) -> Outcome:
        return self._client.one(case, self._member)

    def _explain(self, case: Case, flags: Flags, least: Case, seek_cause: bool) -> Explanation | None:
        """An empty group is not to blame if `least`, the shrunk case, fails without one."""
        groups = self._contract.computation.groups
        blames_empty = groups is not None and 0 in sizes_in(groups, least)
        try:
            return self._client.call(_explain, case, self._member, flags, seek_cause, blames_empty)
        except Death as death:
            return Explanation(death.verdict, f"it failed a check, and then on a rerun: {death}")

    def _bad_result(self, case: Case, outcome: Outcome) -> Conclusion | None:
        if case.mode == "refill":
            self._client.supervisor.replace_executor()  # What it has kept would spoil a plain call too.
        if case.mode != "plain" and not self._try(replace(case, mode="plain", repeats=4)).verdict.failed:
            if case.mode == "refill":
                self._client.supervisor.replace_executor()
            message = f"{outcome.detail}, but only {_MODES[case.mode]}"
            return Conclusion(Verdict.nondeterministic, message, case, self._try(case).verdict.failed)
        small, small_outcome = self._shrink(case, outcome)
        first, first_outcome = self._showcase(case, outcome) or (small, small_outcome)
        assert first_outcome.flags and small_outcome.flags
        if not (whole := self._explain(first, first_outcome.flags, small, seek_cause=True)):
            return None
        if whole.verdict is Verdict.nondeterministic:
            return Conclusion(
                whole.verdict,
                _message(whole, whole),
                replace(first, repeats=max(first.repeats, _REPRO_REPEATS)),
                whole.recurs,
                whole.map,
            )
        least = small != first and self._explain(small, small_outcome.flags, small, seek_cause=False)
        if not least or least.verdict is not whole.verdict:
            return Conclusion(whole.verdict, _message(whole, whole), first, whole.recurs, whole.map)
        message = _message(least, whole, f" (at {sizes_of(first)})")
        return Conclusion(whole.verdict, message, small, whole.recurs, whole.map)

    def _showcase(self, case: Case, outcome: Outcome) -> tuple[Case, Outcome] | None:
        """A failing case with enough tiles to show a pattern, and small enough to describe with NumPy."""
        tile_m, tile_n = (max(size, 8) for size in (self._tile or (16, 16))[:2])
        m, n = (
            size + 2 * tile * (0 < size <= 2 * tile) for size, tile in ((case.m, tile_m), (case.n, tile_n))
        )
        m = case.m if explicit_sizes(case.group_sizes) else m
        grown = [replace(case, m=m, n=n)]
        if (groups := self._contract.computation.groups) and case.m <= tile_m:
            # Other sizes would move the empty groups. Two more groups show what sets the bad ones apart.
            sizes = tuple(size and size + tile_m for size in sizes_in(groups, case))
            grown[:0] = [with_sizes(groups, grown[0], sizes + more) for more in ((tile_m + 1,) * 2, ())]
        for candidate in filter(None, (*map(self._fit, grown), case)):
            if _is_small(self._contract.computation, candidate):
                result = outcome if candidate == case else self._try(candidate)
                if _is_alike(result, outcome):
                    return candidate, result
        return None

    def _crash(self, case: Case, outcome: Outcome) -> Conclusion:
        """A crash that ends when the buffers get mapped memory around them was a stray access."""
        roomy = self._try(replace(case, fenced="none"))
        if roomy.is_fatal:
            return Conclusion(Verdict.crashed, outcome.detail, self._shrink(case, outcome)[0])
        for name in (*dict(self._contract.align), "all"):
            # Twice, since a crash that comes now and then may fall on any of these tries.
            suspect = replace(case, fenced=name)
            if self._try(suspect).is_fatal and (fenced := self._try(suspect)).is_fatal:
                side = "past the end of" if case.place == "end" else "before the start of"
                fact = f"reads {side} {'a buffer' if name == 'all' else name}"
                if roomy.verdict is Verdict.out_of_bounds:
                    fact = roomy.detail
                small = self._shrink(suspect, fenced)[0]
                if small != suspect:
                    fact += f" (at {sizes_of(case)})"
                return Conclusion(
                    Verdict.out_of_bounds, f"{fact}, and faults on an unmapped page: {outcome.detail}", small
                )
        repeated = replace(case, repeats=max(case.repeats, _REPRO_REPEATS))
        return Conclusion(Verdict.crashed, f"{outcome.detail}. {_UNREPEATED}", repeated, is_confirmed=False)

    def _shrink(self, case: Case, outcome: Outcome) -> tuple[Case, Outcome]:
        """Take simpler cases for as long as they fail in the same way, within the budget."""
        kind, spent = "host" if self._client.is_host else "device", 0.0
        tried = {case}
        is_shrinking = True
        while is_shrinking:
            is_shrinking = False
            for candidate in filter(None, map(self._fit, self._simpler(case))):
                if spent >= 1:
                    return case, outcome
                if candidate in tried or _bulk(candidate) > _bulk(case):
                    continue
                tried.add(candidate)
                result = self._try(candidate)
                work = candidate.work(self._contract.computation) * candidate.repeats
                spent += (
                    1 / _SHRINK_TRIES + work / _SHRINK_WORK[kind] + result.is_fatal / _SHRINK_DEATHS[kind]
                )
                if result.verdict is Verdict.hung:
                    return case, outcome
                if _is_alike(result, outcome):
                    case, outcome, is_shrinking = candidate, result, True
                    break
        return case, outcome

    def _simpler(self, case: Case) -> Iterator[Case]:
        plain = Case()
        if case.repeats > 1:
            yield replace(case, repeats=1 + (case.mode == "graph"))
        yield replace(case, m=min(case.m, 1), n=min(case.n, 1), k=min(case.k, 1), batch=1, split_k=1)
        if groups := self._contract.computation.groups:
            yield from simpler_groups(groups, case)
        for name in ("batch", "split_k", "padding", "alpha", "beta"):
            yield replace(case, **{name: getattr(plain, name)})
        for name in (*self._contract.computation.operation.sizes, "split_k", "batch"):
            size = getattr(case, name)
            # Dropping a power of two keeps a size's place within any tile.
            lower = (
                1,
                2,
                size % 256,
                size - (1 << size.bit_length() >> 1),
                size // 2,
                size - 32,
                size - 8,
                size - 1,
            )
            yield from (replace(case, **{name: value}) for value in sorted(set(lower)) if 0 < value < size)


def _explain(*arguments: Any) -> Explanation | None:
    """This runs in an executor, so that only a failure costs an import of NumPy."""
    from muster_sweep.diagnosis.explain import explain

    return explain(*arguments)


def _width_at_fault(case: Case) -> str:
    """What it means if a case fails, and passes in ordinary memory."""
    if case.padding.startswith("huge"):
        limit = "m * ld_a" if case.padding == "huge_ld" else "batch * stride_a"
        limit = "groups * stride_b" if case.group_sizes and case.padding == "huge_stride" else limit
        return (
            "It fails only with strides that reach 2^32 elements, so an offset seems to have 32 bits. "
            f"Widen it, or state each operand's limit in `requires`, as in `{limit} < 2 ** 31`."
        )
    is_straddling = case.place == "straddle"
    return "It fails only where a buffer crosses a multiple of 4 GiB, so a carry seems lost." * is_straddling


def _is_small(computation: Computation, case: Case) -> bool:
    """Making an element of a factor costs far more than a multiply-add, and a reduce has one for each."""
    first, *others = map(case.elements, computation.operation.inputs)
    copies = case.batch if computation.shares_rows else 1  # Such groups have one a and one output.
    return (
        case.work(computation) <= _SMALL_WORK
        and case.m * case.n * case.batch // copies <= _SMALL_OUTPUT
        and first // copies + sum(others) <= _SMALL_FACTORS
    )


def _is_alike(one: Outcome, other: Outcome) -> bool:
    return (
        one.verdict is other.verdict
        and one.is_fatal == other.is_fatal
        and bool(one.flags) == bool(other.flags)
    )


def _bulk(case: Case) -> int:
    return math.prod(max(getattr(case, name), 1) for name in COUNTS)


def _message(least: Explanation, whole: Explanation, place: str = "") -> str:
    return "\n".join(
        filter(None, (least.fact, whole.pattern and f"Pattern{place}: {whole.pattern}.", whole.cause))
    )
