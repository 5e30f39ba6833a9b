"""A computation: an instance's tensors, and what it computes from them. This is all that checking reads."""

from functools import cached_property

from msgspec import Struct

from muster.model import epilogues
from muster.model.dtypes import DType
from muster.model.groups import Groups
from muster.model.operations import Operation
from muster.model.outputs import Reduction
from muster.model.tensors import Role, Tensor


class Computation(Struct, frozen=True, cache_hash=True, dict=True):
    """The operation sums the factors' products in `acc`, and the epilogue makes the outputs from that."""

    operation: Operation
    #: The inputs, and then the outputs. Each input's random values depend on its place here, so a new kind of
    #: input must come after the others.
    tensors: tuple[Tensor, ...]
    acc: DType
    epilogue: str
    #: How the operation combines its terms.
    reduction: Reduction = Reduction.sum
    groups: Groups | None = None
    #: With "halves" or "interleaved", the epilogue reads two sums, from twice as many columns.
    gate: str | None = None

    @cached_property
    def by_name(self) -> dict[str, Tensor]:
        return {tensor.name: tensor for tensor in self.tensors}

    @cached_property
    def factors(self) -> tuple[Tensor, ...]:
        return self._having(Role.factor)

    @cached_property
    def epilogue_inputs(self) -> tuple[Tensor, ...]:
        return self._having(Role.epilogue_input)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.role is not Role.output)

    @cached_property
    def tables(self) -> tuple[Tensor, ...]:
        return self._having(Role.table)

    @cached_property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._having(Role.output)

    @cached_property
    def output(self) -> Tensor:
        """`out`, or the first of the others if it has none."""
        return self.outputs[0]

    @cached_property
    def statistics(self) -> tuple[Tensor, ...]:
        """The outputs that combine the values of whole rows, columns or matrices."""
        return tuple(output for output in self.outputs if output.is_broadcast)

    @cached_property
    def formulas(self) -> tuple[str, ...]:
        """The epilogue, and the values of the other outputs."""
        return self.epilogue, *(output.value for output in self.outputs if output.value)

    @cached_property
    def variables(self) -> frozenset[str]:
        """All that those read."""
        return frozenset[str]().union(*map(epilogues.variables, self.formulas))

    @property
    def sums_per_result(self) -> int:
        return 2 if self.gate else 1

    @property
    def shares_rows(self) -> bool:
        """Whether it has groups whose rows all lie in one matrix."""
        return bool(self.groups and self.groups.shares_rows)

    @property
    def requires(self) -> tuple[str, ...]:
        """What every problem must meet, whatever the instance."""
        return (f"groups >= {self.groups.top_k}",) if self.groups and self.groups.top_k > 1 else ()

    @cached_property
    def is_quantized(self) -> bool:
        return any(factor.quantization for factor in self.factors)

    def parts_of(self, factor: Tensor) -> dict[str, Tensor]:
        """Those of a factor's "scale", "zero" and "offset" that are tensors."""
        return self._parts[factor.name] if factor.quantization else {}

    @cached_property
    def _parts(self) -> dict[str, dict[str, Tensor]]:
        return {
            factor.name: {
                part: self.by_name[f"{part}_{factor.name}"] for part in factor.quantization.matrices
            }
            for factor in self.factors
            if factor.quantization
        }

    def factor_of(self, tensor: Tensor) -> Tensor:
        """The factor whose part a tensor is, or else the tensor itself."""
        return self.by_name[tensor.name.partition("_")[2]] if tensor.role is Role.quantization else tensor

    def _having(self, role: Role) -> tuple[Tensor, ...]:
        return tuple(tensor for tensor in self.tensors if tensor.role is role)

    def indices(self, tensor: Tensor) -> str:
        """A tensor's term in the operation's formula, such as "mk". An epilogue's input has the output's."""
        if (factor := self.factor_of(tensor)).role is Role.factor:
            return self.operation.inputs[self.factors.index(factor)]
        return self.operation.output

    def is_partition_index(self, output: Tensor) -> bool:
        """Whether an output holds the partition in which a `reduce` found its extreme."""
        return self.reduction.is_index or bool(output.reduction and not output.is_broadcast)

    def packed_strides(self) -> dict[str, str]:
        """The expression for every `ld_` and `stride_` when nothing is padded."""
        return {name: text for tensor in self.tensors for name, text in tensor.packed_strides().items()}

    def derived(self) -> dict[str, str]:
        """The variables that follow from the sizes: those strides, and those of the groups."""
        return self.packed_strides() | (self.groups.variables if self.groups else {})

    def unread(self, beta: complex) -> tuple[str, ...]:
        """The inputs that must have no effect, even if they hold NaN: under the BLAS rule, d0 at beta = 0."""
        if beta != 0 or self.epilogue != epilogues.BLAS:
            return ()
        return () if any("d0" in epilogues.variables(value) for value in self.formulas[1:]) else ("d0",)

    def program(self, beta: complex) -> epilogues.Program:
        """The epilogue, without the inputs that are not read."""
        return epilogues.program("alpha * acc" if self.unread(beta) else self.epilogue)
