"""Finding the tightest `numerics` under which an instance passes. docs/checking.md gives the method."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from muster import DType, Instance
from muster_sweep.cases import epilogue_traits, precision, shifted_probes
from muster_sweep.cases.case import EXACT_PROBES, Case
from muster_sweep.cases.contract import DataContract, data_contract
from muster_sweep.cases.periods import core_of
from muster_sweep.cases.probes import shape_of_inputs
from muster_sweep.cases.windows import window_of
from muster_sweep.diagnosis import declarations, lookalikes, witnesses
from muster_sweep.diagnosis.declarations import Ladder
from muster_sweep.diagnosis.witnesses import Question
from muster_sweep.execution.client import Client
from muster_sweep.verdicts import Declaration

#: The budget is one of work, so that the result does not depend on the machine's load. The witnesses may
#: cost this many multiply-adds, and this many times as much as the costliest case that failed.
_WORK = {"host": 1 << 30, "device": 1 << 40}
_WORK_FACTOR = 200
_MOST_ROUNDS = 32
_DTYPE_KEYS = {"partial", "acc_bits", "epilogue_dtype", "sum_dtype", "operand_dtype"}
#: A rounded sum has shown if it leaves a `function_error` this many times smaller. A truncated output has
#: not, unless that error would be the second number of times larger without it.
_SUM_SHOWS, _TRUNCATION_SHOWS = 10, 4
#: The failed cases in which a number that was rounded away from zero is sought.
_TRUNCATION_CASES = 8
#: The failed cases that a clamped gate must explain.
_CLAMP_CASES = 8
#: The smallest failed cases among which one is sought whose sums need no rounding.
_HELD_CASES = 32
#: A library keeps a sum of this many terms in one accumulator.
SHORT_K = 512

#: Runs all of an instance's cases, and yields those that it gets wrong.
Sweep = Callable[[Instance], Iterator[Case]]


class Inconclusive(Exception):
    """The budget is spent, or the instance has failed otherwise than by a wrong value."""


class _Witness(Struct, frozen=True):
    """A failed case, which every candidate must explain."""

    case: Case
    #: The contract that gave its data. With None, it takes each candidate's own, in all of its passes.
    data: DataContract | None = None
    #: The contract that other witnesses had shown to be needed when this one was found.
    ranges: DataContract | None = None
    #: Whether its sums are so short that `sum_dtype` holds them, and so explains nothing of it.
    has_held_sums: bool = False


class Measurement:
    """A candidate is given by its `changes`: the keys that it adds to those that the instance declares."""

    def __init__(self, client: Client, member: int, failed: Collection[Case], has_short_heavy: bool) -> None:
        """`has_short_heavy` says whether the heavy probe has run with a k of at most SHORT_K."""
        self._client, self._member, self._instance = client, member, client.instances[member]
        self._declared, self._has_short_heavy = data_contract(self._instance), has_short_heavy
        computation = self._declared.computation
        self._failed = sorted(
            failed, key=lambda c: (c.probe not in ("real", "single"), c.work(computation), str(c))
        )
        self._families = declarations.families(self._instance)
        shows_sums = has_short_heavy and not epilogue_traits.flattens(computation.epilogue)
        if shows_sums and not any(case.probe in EXACT_PROBES for case in failed):
            self._rule_out("acc_bits", "partial")  # A narrow sum could not have passed the heavy probe.
        if computation.statistics and not any(case.probe in ("real", "single", "heavy") for case in failed):
            self._rule_out("acc_bits", "partial", "epilogue_dtype")  # Long statistics would go unjudged.
        if shifted_probes.has_two_shift_matrices(self._declared):
            self._rule_out("acc_bits", "partial")  # Their product would go unjudged in long sums.
        is_only_long = all(case.size(computation.operation.summed) > SHORT_K for case in failed)
        is_only_long &= has_short_heavy
        if precision.rounds_any_sum(self._declared) and (is_only_long or window_of(self._declared).step >= 1):
            self._rule_out("acc_bits", "partial")  # Their bound would be room for a wrong divisor.
        if is_only_long and computation.acc.number.is_integer:
            self._rule_out("epilogue_dtype")  # It would have shown on short sums too.
        self._witnesses: list[_Witness] = []
        self._work_left = _WORK["host" if client.is_host else "device"]
        self._work_left += _WORK_FACTOR * max(case.work(computation) for case in failed)
        self._fits = cache(partial(self._ask, witnesses.fits))

    def is_promising(self) -> bool:
        """False for most faults, at the cost of a few launches. Raises Inconclusive or Death."""
        if all(case.probe == "masked" for case in self._failed):
            return False  # An extreme that starts from the largest number would pass for saturation.
        case = min(self._failed, key=_is_extreme)
        self._witnesses = [_Witness(case, self._declared, self._declared)]
        is_promising = self._loosest(self._families) is not None
        self._witnesses = []
        return is_promising

    def declaration(self, sweep: Sweep) -> Declaration | None:
        """The whole mapping, once `sweep` has found nothing wrong under it. Raises Inconclusive or Death."""
        if self._rounds_scalars():
            self._rule_out("acc_bits", "partial", "operand_dtype", "sum_dtype")
        changes: Declaration | None = {}
        for _ in range(_MOST_ROUNDS):
            if changes is None:
                break
            if not self._refute(changes, sweep):
                if not changes or self._is_other_gelu(changes) or self._clamps_gate(changes):
                    break
                return declarations.declared(declarations.declaring(self._instance, changes))
            changes = self._as_dequantization(self._apportioned(self._likeliest()))
        return None

    def _refute(self, changes: Declaration, sweep: Sweep) -> bool:
        """Look for what a candidate leaves unexplained, and have the next search heed it.

        Extreme values come last. They may overflow a narrow dtype, but only one that others have shown.
        """
        contract = self._contract(changes)
        if case := self._unexplained(changes, (c for c in self._failed if not _is_extreme(c))):
            return self._admit(case, self._declared, contract)
        if "rounding" in changes and self._rounds_away(changes):
            self._rule_out("rounding")
            return True
        if case := self._hidden_by_sum_dtype(changes):
            self._witnesses.append(_Witness(case, self._declared, contract, has_held_sums=True))
            return True
        if "acc_bits" in changes and self._keeps_short_sums(changes):
            self._rule_out("acc_bits")
            return True
        if "epilogue_dtype" in changes and self._keeps_epilogue(changes):
            self._rule_out("epilogue_dtype")
            return True
        if changes and (case := _most_telling(sweep(declarations.declaring(self._instance, changes)))):
            data = contract
        elif case := self._unexplained(changes, filter(_is_extreme, self._failed)):
            data = self._declared
        else:
            return False
        if changes and (ordinary := self._unexplained(changes, self._ordinary_forms(case))):
            return self._admit(ordinary, self._declared, contract)
        return self._admit(case, data, contract)

    def _ordinary_forms(self, case: Case) -> list[Case]:
        """A library may round on a few shapes only, which may have had no values but the extreme ones."""
        probes = ("real", "single") if case.probe.startswith("range") else ()
        forms = (replace(case, probe=probe, part=0) for probe in probes)
        return [form for form in forms if shape_of_inputs(self._declared, form)]

    def _unexplained(self, changes: Declaration, cases: Iterable[Case]) -> Case | None:
        """The first of some failed cases whose results lie outside a candidate's bound."""
        ranges = self._contract(changes)
        question = Question(self._declared, ranges, self._less_margin(changes), is_evidence=False)
        # The bound does not say where these overflow, so its own probes keep clear.
        if _operands_overflow(ranges) or precision.rounds_bias(ranges) > precision.rounds_bias(
            self._declared
        ):
            cases = (case for case in cases if not case.probe.startswith("range"))
        return next((case for case in cases if not changes or not self._fits(case, question)), None)

    def _admit(self, case: Case, data: DataContract, ranges: DataContract) -> bool:
        has_found_tf32 = (
            ranges.numerics.operand_dtype is DType.tf32 is not self._declared.numerics.operand_dtype
        )
        if has_found_tf32 and case.probe.startswith("range") and self._ask(witnesses.overflows, case, data):
            # f16 has the precision of tf32, so only its range can tell them apart.
            for ladder in (family["operand_dtype"] for family in self._families):
                ladder[:] = [{"operand_dtype": "f16"} if "tf32" in rung.values() else rung for rung in ladder]
            return True
        if case.probe in EXACT_PROBES:  # A loose bound on a long sum would not miss a lost product.
            self._witnesses.append(_Witness(replace(case, part=0)))
        # The last candidate may have covered the errors of an f16 sum, but not that it overflows.
        is_heavy_of_candidate = data != self._declared and case.probe.endswith("heavy")
        if not (is_heavy_of_candidate and self._ask(witnesses.overflows, case, data)):
            self._witnesses.append(_Witness(case, data, ranges))
        return True

    def _rounds_away(self, changes: Declaration) -> bool:
        """Beside a wide bound, `toward_zero` may only be room for other errors, which go both ways.

        Truncation never makes a number larger, so one such in a case that needs the key refutes it.
        """
        keys = declarations.declared(self._instance) | changes
        if keys.keys().isdisjoint({*_DTYPE_KEYS, "function_error"}):
            return False
        others = self._less_margin(_without(changes, "rounding"))
        question = Question(self._declared, self._contract(changes), others, is_evidence=False)
        ordinary = (case for case in self._failed if not _is_extreme(case))
        needing = (case for case in ordinary if not self._fits(case, question))
        return any(self._ask(witnesses.rounds_away, c, question) for c in islice(needing, _TRUNCATION_CASES))

    def _hidden_by_sum_dtype(self, changes: Declaration) -> Case | None:
        """A case whose sums need no rounding, and whose error the bound on that rounding covers even so.

        What is left for `function_error` would then be only the tip of the epilogue's own errors.
        """
        if not {"sum_dtype", "function_error"} <= changes.keys():
            return None
        question = Question(self._declared, self._contract(changes), self._contract(changes))
        others = replace(question, weaker=self._less_margin(_without(changes, "sum_dtype")))
        exact = (c for c in self._failed if c.probe == "exact" and c.alpha == c.beta == 1)
        held = (c for c in islice(exact, _HELD_CASES) if self._ask(witnesses.holds_sums, c, question))
        return next((case for case in held if not self._fits(case, others)), None)

    def _keeps_short_sums(self, changes: Declaration) -> bool:
        """If only long or split sums lose bits, they are lost in partial sums and not in the accumulator."""
        summed = self._declared.computation.operation.summed
        short = (case for case in self._failed if case.size(summed) <= SHORT_K and case.split_k == 1)
        return self._has_short_heavy and not self._unexplained(_without(changes, "acc_bits"), short)

    def _keeps_epilogue(self, changes: Declaration) -> bool:
        """A narrow epilogue must show on real values, or its bound would only be room for a sum's errors."""
        if self._declared.computation.acc.number.is_integer or self._rounds_scalars():
            return False
        if any(witness.has_held_sums for witness in self._witnesses):
            return False
        rounded = _without(changes, "epilogue_dtype") | {"sum_dtype": changes["epilogue_dtype"]}
        return not self._unexplained(rounded, (c for c in self._failed if c.probe not in EXACT_PROBES))

    def _rounds_scalars(self) -> bool:
        """Whether it fails only where alpha or beta needs many bits. Its sums are then not to blame."""
        scalars = ((case.alpha.real, case.beta.real) for case in self._failed)
        if not all(any(DType.bf16.number.nearest(x) != x for x in pair) for pair in scalars):
            return False
        return all(self._meets_own(replace(c, alpha=1, beta=1), self._declared) for c in self._failed)

    def _rule_out(self, *keys: str) -> None:
        for ladder in (ladder for family in self._families for ladder in family.values()):
            ladder[:] = [rung for rung in ladder if rung.keys().isdisjoint(keys)]

    def _is_other_gelu(self, changes: Declaration) -> bool:
        """The two GELUs are close enough for one to pass as a coarse form of the other."""
        epilogue = lookalikes.other_gelu(self._declared.computation.epilogue)
        if "function_error" not in changes or not epilogue:
            return False
        other = _with_epilogue(self._contract(_without(changes, "function_error")), epilogue)
        return all(self._meets_own(witness.case, other) for witness in self._witnesses)

    def _clamps_gate(self, changes: Declaration) -> bool:
        """Whether a clamp on a gate explains the failures for which a candidate loosens its functions.

        A function's error is absolute, so it would also cover a tail that never reaches 0.
        """
        epilogues = list(lookalikes.clamped_gates(self._declared.computation.epilogue))
        if not epilogues or changes.keys().isdisjoint({"function_error", "epilogue_dtype"}):
            return False
        precise = self._contract(_without(_without(changes, "function_error"), "epilogue_dtype"))

        def fits(case: Case, epilogue: str) -> bool:
            data, weaker = (_with_epilogue(own, epilogue) for own in (self._declared, precise))
            return self._fits(case, Question(data, weaker, weaker, is_evidence=False))

        own = self._declared.computation.epilogue
        needing = list(
            islice((c for c in self._failed if not _is_extreme(c) and not fits(c, own)), _CLAMP_CASES)
        )
        return bool(needing) and any(all(fits(case, other) for case in needing) for other in epilogues)

    def _loosest(self, families: Sequence[dict[str, Ladder]]) -> dict[str, Ladder] | None:
        """The first family whose last rungs explain the witnesses, with the `overflow` that it takes."""
        for family in families:
            for overflow in declarations.overflows(self._instance):
                ladders = {key: ladder for key, ladder in family.items() if ladder} | {"overflow": [overflow]}
                if self._explains(ladder[-1] for ladder in ladders.values()):
                    return ladders
        return None

    def _likeliest(self) -> Declaration | None:
        """Where no tensor is f16, errors that take a sum or two keys in f16 may be one rounding to bf16."""
        changes = self._tightest(self._families)
        has_f16 = any(tensor.dtype is DType.f16 for tensor in self._instance.tensors)
        if not changes or has_f16 or "f16" not in changes.values():
            return changes
        if "partial" not in changes and len(changes.keys() & _DTYPE_KEYS) == 1:
            return changes
        other = self._tightest(self._families[-1:]) or {}
        return other if other.keys() & _DTYPE_KEYS in ({"operand_dtype"}, {"sum_dtype"}) else changes

    def _apportioned(self, changes: Declaration | None) -> Declaration | None:
        """A coarse function can stand in for a rounded sum, and a truncated output for some of its error."""
        if not changes or not self._families[0].get("function_error"):
            return changes
        error = float(changes.get("function_error", self._declared.numerics.function_error))
        others, dtypes = _without(changes, "function_error"), {str(t.dtype) for t in self._instance.tensors}
        for rung in self._families[1].get("sum_dtype", ()):
            is_open = rung["sum_dtype"] in dtypes and not others.keys() & _DTYPE_KEYS
            if is_open and (rounded := self._with_function_error(others | rung, error / _SUM_SHOWS)):
                changes, others = rounded, others | rung
                error = float(changes.get("function_error", self._declared.numerics.function_error))
        if "rounding" not in others:
            return changes
        return self._with_function_error(_without(others, "rounding"), error * _TRUNCATION_SHOWS) or changes

    def _with_function_error(self, others: Declaration, most: float) -> Declaration | None:
        """Some keys with the least `function_error` that they need, unless that is above `most`."""
        rungs = [
            rung for rung in self._families[0]["function_error"] if float(rung["function_error"]) <= most
        ]
        if not rungs or not self._explains([others, rungs[-1]]):
            return None
        return others | self._least([{}, *rungs], [others])

    def _as_dequantization(self, changes: Declaration | None) -> Declaration | None:
        """In one product, a rounded weight looks like a rounded sum. The heavy probe refutes the first."""
        if not changes or "sum_dtype" not in changes or not self._declared.computation.is_quantized:
            return changes
        rung = {"operand_dtype": changes["sum_dtype"]}
        other = _without(changes, "sum_dtype") | rung
        is_offered = any(rung in family.get("operand_dtype", ()) for family in self._families)
        return other if is_offered and self._explains([other]) else changes

    def _tightest(self, families: Sequence[dict[str, Ladder]]) -> Declaration | None:
        """The most permissive keys are tightened first, while the others can still take their place."""
        if (ladders := self._loosest(families)) is None:
            return None
        chosen = {key: ladder[-1] for key, ladder in ladders.items()}
        for key, ladder in ladders.items():
            chosen[key] = self._least([{}, *ladder], [rung for other, rung in chosen.items() if other != key])
        return _joined(chosen.values())

    def _least(self, rungs: Sequence[Declaration], others: Sequence[Declaration]) -> Declaration:
        """The first rung that is enough. The last one is known to be."""

        def is_enough(keys: Declaration) -> bool:
            return self._explains([*others, keys])

        if is_enough(rungs[0]):
            return rungs[0]
        return rungs[bisect_left(rungs, True, 1, len(rungs) - 1, key=is_enough)]

    def _explains(self, rungs: Iterable[Declaration]) -> bool:
        changes = _joined(rungs)
        own, weaker = self._contract(changes), self._less_margin(changes)
        bounds = {False: weaker, True: self._less_margin(_without(changes, "sum_dtype"))}
        return all(
            self._fits(witness.case, Question(witness.data, witness.ranges, bounds[witness.has_held_sums]))
            if witness.data and witness.ranges
            else self._meets_own(witness.case, own)
            for witness in reversed(self._witnesses)
        )

    def _meets_own(self, case: Case, contract: DataContract) -> bool:
        """Whether a problem passes on a contract's own data, in enough passes to cover every k."""
        whole = case
        if case.probe == "periodic":
            whole = replace(core_of(contract.computation, case) or case, probe="exact")
        inputs, question = shape_of_inputs(contract, whole), Question(contract, contract, contract, False)
        return all(self._fits(replace(case, part=p), question) for p in range(inputs.parts if inputs else 0))

    def _contract(self, changes: Declaration) -> DataContract:
        return data_contract(declarations.declaring(self._instance, changes))

    def _less_margin(self, changes: Declaration) -> DataContract:
        if error := changes.get("function_error"):
            changes = changes | {"function_error": float(error) / declarations.FUNCTION_MARGIN}
        return self._contract(changes)

    def _ask(self, function: Callable[..., bool], case: Case, argument: object) -> bool:
        self._work_left -= case.work(self._declared.computation)
        if self._work_left < 0:
            raise Inconclusive
        return self._client.call(function, case, self._member, argument)


def _joined(rungs: Iterable[Declaration]) -> Declaration:
    return {key: value for keys in rungs for key, value in keys.items()}


def _without(changes: Declaration, key: str) -> Declaration:
    return {other: value for other, value in changes.items() if other != key}


def _with_epilogue(contract: DataContract, epilogue: str) -> DataContract:
    return replace(contract, computation=replace(contract.computation, epilogue=epilogue))


def _is_extreme(case: Case) -> bool:
    return case.probe.startswith(("heavy", "periodic-heavy", "range", "subnormal", "ends", "masked"))


def _most_telling(failed: Iterator[Case]) -> Case | None:
    """The first case, but one that may have overflowed only if there is no other."""
    first = None
    for case in failed:
        if not case.probe.startswith(("range", "subnormal")):
            return case
        first = first or case
    return first


def _operands_overflow(contract: DataContract) -> bool:
    """Whether `operand_dtype` has less range than a factor, or than a factor times a scale."""
    computation, narrowed = contract.computation, contract.numerics.operand_dtype
    is_scaled = precision.scales_of(contract) or computation.is_quantized
    dtypes = [computation.acc] if is_scaled else [f.dtype for f in computation.factors]
    return narrowed is not None and any(d.number.max_exponent > narrowed.number.max_exponent for d in dtypes)
