"""What a case costs, and how much each level may spend on one."""

import math
from collections.abc import Callable, Mapping
from functools import cache

from msgspec import Struct

from muster.model.computation import Computation
from muster.model.targets import vendor_of
from muster_sweep.cases.periods import periods_of

Sizes = Mapping[str, int]

#: In multiply-adds of a naive kernel: filling and checking an element of a factor, and one of the output;
#: generating an element of the core; and one term of its reference, for a real GEMM and for anything else.
_FACTOR, _OUTPUT, _GENERATED, _PRODUCT_TERM, _OTHER_TERM = 2, 6, 20, 1, 20
#: Bounding an element of an output.
_BOUNDED = 30
#: What it costs a kernel to start on a batch.
_PLANE = 200


class Budget(Struct, frozen=True):
    """Limits on the cost of one case."""

    #: Below this, launching and checking take longer than the work itself.
    negligible: int
    #: For a combination of size classes, and for a size that real workloads have.
    covering: int
    workload: int
    #: For any case, once `requires` has enlarged it.
    most: int


_DEFAULT = {
    "host": Budget(negligible=200_000, covering=10_000_000, workload=25_000_000, most=1_000_000_000),
    "device": Budget(negligible=4_000_000, covering=300_000_000, workload=2_400_000_000, most=20_000_000_000),
}
_DEEP_FACTOR = 16


@cache
def budget_of(target: str, level: str) -> Budget:
    """A target that is not NVIDIA's or AMD's may be a simulator, and gets no more than the host."""
    budget = _DEFAULT["device" if vendor_of(target) else "host"]
    factor = _DEEP_FACTOR if level == "deep" else 1
    return Budget(budget.negligible, budget.covering * factor, budget.workload * factor, budget.most * factor)


class CostModel(Struct, frozen=True, cache_hash=True):
    """Estimates a periodic case. It holds only what matters to that, so many contracts share a design."""

    inputs: tuple[str, ...]
    output: str
    periods: tuple[tuple[str, int], ...]
    term_weight: int
    #: If groups share their rows, the rows of the output for each of a's, and otherwise 0.
    shared_rows: int = 0
    #: The columns of b for each of the output's.
    columns: int = 1
    #: For an output whose values do not repeat, what bounding an element costs.
    bounding: int = 0

    def __call__(self, sizes: Sizes) -> int:
        return _function(self)(sizes["m"], sizes["n"], sizes["k"], sizes["batch"], sizes["split_k"])


@cache
def cost_model(computation: Computation) -> CostModel:
    operation = computation.operation
    is_product = len(operation.inputs) == 2 and computation.acc.parts == 1
    periods = tuple(periods_of(computation).items())
    return CostModel(
        operation.inputs,
        operation.output,
        periods,
        _PRODUCT_TERM if is_product else _OTHER_TERM,
        computation.groups.top_k if computation.groups and computation.shares_rows else 0,
        computation.sums_per_result,
        0 if periods else _BOUNDED * len(computation.outputs),
    )


@cache
def _function(model: CostModel) -> Callable[[int, int, int, int, int], int]:
    terms = [["mnk".index(size) for size in term] for term in (*model.inputs, model.output)]
    terms.append(sorted({index for term in terms for index in term}))
    periods = [dict(model.periods).get(name, 1 << 62) for name in ("m", "n", "k", "batch")]

    @cache
    def counts(*sizes: int) -> tuple[int, int, int]:
        """The elements of the factors and of the output, and the multiply-adds."""
        *factors, output, work = (sizes[3] * math.prod([sizes[index] for index in term]) for term in terms)
        if rows := model.shared_rows:
            factors[0], output, work = (
                factors[0] // sizes[3],
                output // sizes[3] * rows,
                work // sizes[3] * rows,
            )
        return sum(factors) + (model.columns - 1) * factors[-1], output, work * model.columns

    def cost(m: int, n: int, k: int, batch: int, split_k: int) -> int:
        factors, output, work = counts(m, n, k, batch)
        generated, _, core_work = counts(*map(min, (m, n, k, batch), periods))
        reference = _GENERATED * generated + model.term_weight * core_work
        return (
            work
            + _FACTOR * factors
            + (_OUTPUT + model.bounding + 2 * (split_k - 1)) * output
            + reference
            + _PLANE * batch * split_k
        )

    return cost
