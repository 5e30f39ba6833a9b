"""The part of a contract that decides a case's data, memory and reference."""

from msgspec import Struct

from muster import DType, Instance, Numerics, Signature
from muster.model.parameters import runtime_parameters


class DataContract(Struct, frozen=True, cache_hash=True):
    """Instances with equal data contracts share each case's buffers and reference."""

    signature: Signature
    numerics: Numerics
    scalars: DType
    align: tuple[tuple[str, int], ...]
    alias: str | None
    zeroed: tuple[str, ...]
    #: Which of the strides, batch, split_k, alpha and beta the instances can be told.
    parameters: frozenset[str]

    def alignment(self, buffer: str) -> int:
        """A pointer's alignment in bytes, which is never less than one of its numbers' size."""
        declared = dict(self.align)
        if buffer == "workspace":
            return declared[buffer]
        sharing = (buffer,) if buffer not in ("out", self.alias) else ("out", self.alias or "out")
        return max(
            *(declared[name] for name in sharing), self.signature.operands[buffer].dtype.number.width // 8
        )


def data_contract(instance: Instance) -> DataContract:
    varied = ("ld_", "stride_", "batch", "split_k", "alpha", "beta")
    return DataContract(
        instance.signature,
        instance.numerics,
        instance.scalars,
        instance.align,
        instance.alias,
        instance.zeroed,
        frozenset(name for name in runtime_parameters(instance) if name.startswith(varied)),
    )
