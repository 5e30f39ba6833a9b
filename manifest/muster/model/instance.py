"""An instance: one precompiled kernel and the contract that it claims to meet."""

from collections.abc import Iterator
from functools import cached_property

from msgspec import Struct
from msgspec.structs import replace

from muster.model import identity
from muster.model.computation import Computation
from muster.model.dtypes import DType
from muster.model.expressions import Definitions, Scope, scope_of
from muster.model.numerics import Numerics
from muster.model.signature import Signature
from muster.model.steps import Binary, CallStep, KernelStep, LibraryStep
from muster.model.tensors import Tensor

#: The attribute in which instances share the digests of their files.
_DIGESTS = "_digests"


class InstanceStep(Struct, frozen=True, kw_only=True):
    """Another instance, with some of its variables bound. The Manifest fills in `callee`."""

    name: str
    bindings: Definitions
    when: str | None
    callee: "Instance | None" = None

    def expressions(self) -> tuple[str, ...]:
        return tuple(expression for _, expression in self.bindings)


Step = KernelStep | LibraryStep | InstanceStep | CallStep


def step_expressions(step: Step) -> tuple[str, ...]:
    return step.expressions() if step.when is None else (step.when, *step.expressions())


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

    @property
    def computation(self) -> Computation:
        return self.signature.computation

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.computation.tensors

    @cached_property
    def id(self) -> str:
        """A hash of the contract, less its name, and of the binaries' bytes or sources."""
        traits = self.align, self.alias, self.scalars, self.split, self.zeroed, self.deterministic
        lines = [
            identity.signature_line(self.signature),
            identity.traits_line(self.signature.acc, *traits, self.numerics),
            identity.line(target=self.target, tile=self.tile, stages=self.stages),
            identity.line(requires=self.requires, workspace=self.workspace),
        ]
        digests = vars(self).get(_DIGESTS, {})
        for step in self.launch:
            if isinstance(step, InstanceStep):
                lines += identity.callee_lines(
                    step.callee.id if step.callee else None, step.name, step.bindings, step.when
                )
            else:
                lines += identity.step_lines(step, digests)
        read = (self.requires, (self.workspace,), *map(step_expressions, self.launch)) if self.let else ()
        return identity.hashed(lines, self.let, read)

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


def share_digests(instance: Instance, digests: dict[Binary, str]) -> Instance:
    """Have a new instance's `id` take its files' digests from a dictionary, and add those that it lacks."""
    vars(instance)[_DIGESTS] = digests
    return instance


class Renewer:
    """Gives instances whose ids are of their files as they are now, not as they were when first asked for.

    It looks at each file once, so make a new one for each operation.
    """

    def __init__(self) -> None:
        self._digests: dict[Binary, str] = {}

    def __call__(self, instance: Instance) -> Instance:
        launch = tuple(
            replace(step, callee=self(step.callee))
            if isinstance(step, InstanceStep) and step.callee
            else step
            for step in instance.launch
        )
        return share_digests(replace(instance, launch=launch), self._digests)
