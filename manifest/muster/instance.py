"""An instance: one precompiled kernel and the contract that it claims to meet."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

from msgspec import Struct

from muster.dtypes import DType, Operand
from muster.expressions import Definitions, Scope, scope_of
from muster.operations import Operation
from muster.steps import Binary, InstanceStep, KernelStep, LibraryStep, Step

SCALARS = ("alpha", "beta")
COUNTS = ("m", "n", "k", "batch", "split_k")


class Signature(Struct, frozen=True, cache_hash=True):
    """What an instance computes, and on which types."""

    operation: Operation
    a: Operand
    b: Operand | None
    ds: tuple[Operand, ...]
    out: Operand
    acc: DType
    epilogue: str

    @property
    def operands(self) -> dict[str, Operand]:
        """Every operand by name: a, b, d0, d1, …, out."""
        ds = {f"d{index}": d for index, d in enumerate(self.ds)}
        return {"a": self.a, **({"b": self.b} if self.b else {}), **ds, "out": self.out}

    def axes(self, operand: str) -> str:
        """The sizes along an operand's axes, such as "mk"."""
        if operand in ("a", "b"):
            return self.operation.inputs["ab".index(operand)]
        return self.operation.output

    def __str__(self) -> str:
        operands = " ".join(f"{name}={operand}" for name, operand in self.operands.items())
        return f"{self.operation.name} {operands} acc={self.acc} epilogue={self.epilogue}"


@lru_cache(maxsize=4096)
def variables_of(signature: Signature) -> frozenset[str]:
    """The built-in names that an instance's expressions can read."""
    per_operand = (prefix + name for name in signature.operands for prefix in ("", "ld_", "stride_"))
    return frozenset((*COUNTS, *SCALARS, "sm_count", "workspace", "stream", *per_operand))


class Numerics(Struct, frozen=True):
    """How precisely an instance claims to compute. Sums may always truncate, in any order."""

    partial: DType
    acc_bits: int
    epilogue_dtype: DType
    function_error: float
    rounding: str = "nearest"
    overflow: str = "wrap"
    flush: bool = False


class Tiling(Struct, frozen=True):
    """This and the next two hold the fields of an Instance that are read, and shared, together."""

    tile: tuple[int, ...] | None
    stages: int | None


class Conditions(Struct, frozen=True):
    requires: tuple[str, ...]
    workspace: str


class Traits(Struct, frozen=True):
    align: tuple[tuple[str, int], ...]
    alias: str | None
    scalars: DType
    split: str
    zeroed: tuple[str, ...]
    deterministic: bool
    numerics: Numerics


class Instance(Struct, frozen=True, kw_only=True, dict=True):
    """A kernel's contract and launch steps. Make one with `muster.define`, or in a pack."""

    name: str
    target: str
    signature: Signature
    tile: tuple[int, ...] | None
    stages: int | None
    requires: tuple[str, ...]
    #: Bytes, for every operand and the workspace.
    align: tuple[tuple[str, int], ...]
    #: The input whose buffer the output shares.
    alias: str | None
    scalars: DType
    split: str
    workspace: str
    zeroed: tuple[str, ...]
    deterministic: bool
    numerics: Numerics
    launch: tuple[Step, ...]
    #: The matrix variables too, as constants.
    let: Definitions
    pack: str = ""
    #: The plugin that registered the instance, if one did.
    plugin: str = ""
    #: The pack's file, if there is one.
    file: str = ""

    @property
    def op(self) -> str:
        return self.signature.operation.name

    @cached_property
    def id(self) -> str:
        """A hash of the contract, less its name, and of the binaries' bytes or sources."""
        from muster.identity import identify

        return identify(self)

    @property
    def scope(self) -> Scope:
        return scope_of(self.let)

    @property
    def origin(self) -> str:
        return self.file or f"plugin {self.plugin or '(none)'}"

    def all_steps(self) -> Iterator[Step]:
        """The steps, with those of the instances that they launch."""
        for step in self.launch:
            yield step
            if isinstance(step, InstanceStep) and step.callee:
                yield from step.callee.all_steps()

    def binaries(self) -> list[Binary]:
        steps = self.all_steps()
        return list(dict.fromkeys(s.binary for s in steps if isinstance(s, KernelStep | LibraryStep)))

    @property
    def decides_at_run_time(self) -> bool:
        """Whether a library's own `supports` function has the last word on a problem."""
        return any(isinstance(step, LibraryStep) and step.supports for step in self.all_steps())
