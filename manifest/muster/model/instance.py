"""An instance: one precompiled kernel and the contract that it claims to meet."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from muster.model import identity
from muster.model.computation import Computation
from muster.model.dtypes import DType
from muster.model.expressions import Definitions, Scope, scope_of
from muster.model.keys import Form, Group, Key, defaults_of, expressions_in, keys_of
from muster.model.numerics import Numerics, default_scalars
from muster.model.signature import Signature, default_alignments
from muster.model.steps import Binary, CallStep, FunctionStep, KernelStep, LibraryStep, When
from muster.model.tensors import Tensor

MAX_STAGES = 64
SPLITS = ("none", "atomic", "workspace")

#: The attribute in which instances share the digests of their files.
_DIGESTS = "_digests"


class InstanceStep(Struct, frozen=True, kw_only=True):
    """Another instance, with some of its variables bound. The Manifest fills in `callee`."""

    name: Annotated[str, Key(Form.text, "Another registered instance.", name="instance")]
    bindings: Annotated[
        Definitions, Key(Form.bindings, "Its variables, as expressions of this one's.", name="with")
    ] = ()
    when: When = None
    callee: "Instance | None" = None

    def expressions(self) -> tuple[str, ...]:
        return tuple(expression for _, expression in self.bindings)


Step = KernelStep | LibraryStep | InstanceStep | CallStep | FunctionStep


class Instance(Struct, frozen=True, kw_only=True, dict=True):
    """A kernel's contract and launch steps. Make one with `muster.define`, or in a pack."""

    name: Annotated[str, Key(Form.text, "Unique in the pack.", group=None)]
    target: Annotated[str, Key(Form.target, "What the binaries were built for.", group=None)]
    #: In a pack, the signature's keys stand beside the instance's own.
    signature: Signature
    tile: Annotated[tuple[int, ...] | None, Key(Form.tile, "The tile's m, n and k.", group="tiling")] = None
    stages: Annotated[
        int | None, Key(Form.count, "The pipeline's depth.", choices=range(MAX_STAGES + 1), group="tiling")
    ] = None
    requires: Annotated[
        tuple[str, ...],
        Key(
            Form.conditions, "Expressions that must hold, or the problem is unsupported.", group="conditions"
        ),
    ] = ()
    empty: Annotated[
        tuple[str, ...],
        Key(
            Form.sizes,
            "Which of m, n and k may be 0, or true for all of them.",
            choices=lambda signature: signature.operation.sizes,
        ),
    ] = ()
    #: This has an entry for each of the signature's `pointers`.
    align: Annotated[
        tuple[tuple[str, int], ...],
        Key(
            Form.alignments,
            "Bytes, for all pointers or for each.",
            default=lambda given: default_alignments(given.signature),
        ),
    ]
    #: The input whose buffer the output shares.
    alias: Annotated[str | None, Key(Form.alias, "For an in-place kernel.")] = None
    scalars: Annotated[
        DType,
        Key(
            Form.signed_dtype,
            "The dtype of alpha and beta.",
            default=lambda given: default_scalars(given.signature.acc),
        ),
    ]
    split: Annotated[str, Key(Form.choice, "How the slices of k are combined.", choices=SPLITS)] = "none"
    workspace: Annotated[str, Key(Form.expression, "Its size in bytes.", group="conditions")] = "0"
    zeroed: Annotated[
        tuple[str, ...],
        Key(
            Form.buffers,
            "What the caller clears before each launch: outputs, or the workspace.",
            choices=lambda signature: (*(own.name for own in signature.computation.outputs), "workspace"),
        ),
    ] = ()
    deterministic: Annotated[
        bool,
        Key(
            Form.boolean, "Whether repeats agree bit for bit.", default=lambda given: given.split != "atomic"
        ),
    ]
    numerics: Annotated[
        Numerics,
        Key(
            Form.mapping,
            "How precisely the kernel computes.",
            default=lambda given: defaults_of(Numerics, given.signature),
        ),
    ]
    #: This holds the matrix variables too, as constants.
    let: Annotated[Definitions, Key(Form.definitions, "Named expressions.", group=None)] = ()
    prepare: Annotated[
        tuple[Step, ...], Key(Form.steps, "Steps that fill the `buffers` from the inputs.", group=None)
    ] = ()
    launch: Annotated[tuple[Step, ...], Key(Form.steps, "Steps, run in order on one stream.", group=None)]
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

    @property
    def steps(self) -> tuple[Step, ...]:
        """Those of `prepare`, and then those of `launch`."""
        return self.prepare + self.launch

    def with_steps(self, steps: Iterable[Step]) -> "Instance":
        """A new instance, with another step in the place of each of `steps`."""
        own, count = tuple(steps), len(self.prepare)
        return replace(self, prepare=own[:count], launch=own[count:])

    @cached_property
    def id(self) -> str:
        """A hash of the contract, less its name, and of the binaries' bytes or sources."""
        lines = [
            identity.signature_line(self.signature),
            identity.line(self, _hashed_fields("traits"), self.signature),
            identity.line(self, _hashed_fields("tiling")),
            identity.line(self, _hashed_fields("conditions")),
        ]
        digests = vars(self).get(_DIGESTS, {})
        lines += [f"prepare {len(self.prepare)}"] if self.prepare else []
        for step in self.steps:
            if isinstance(step, InstanceStep):
                in_order = replace(step, bindings=tuple(sorted(step.bindings)))
                callee_id = step.callee.id if step.callee else None
                lines += identity.callee_lines(in_order, step.name, callee_id)
            else:
                lines += identity.step_lines(step, digests)
        parts = (self, self.signature, *self.steps) if self.let else ()
        return identity.hashed(lines, self.let, [text for part in parts for text in expressions_in(part)])

    @property
    def scope(self) -> Scope:
        return scope_of(self.let)

    @property
    def origin(self) -> str:
        return self.file or f"plugin {self.plugin or '(none)'}"

    def all_steps(self) -> Iterator[Step]:
        """The steps, with those of the instances that they launch."""
        for step in self.steps:
            yield step
            if isinstance(step, InstanceStep) and step.callee:
                yield from step.callee.all_steps()

    @property
    def functions(self) -> list[FunctionStep]:
        return [step for step in self.all_steps() if isinstance(step, FunctionStep)]

    def binaries(self) -> list[Binary]:
        steps = self.all_steps()
        return list(dict.fromkeys(s.binary for s in steps if isinstance(s, KernelStep | LibraryStep)))

    @property
    def decides_at_run_time(self) -> bool:
        """Whether a library's own `supports` function has the last word on a problem."""
        return any(isinstance(step, LibraryStep) and step.supports for step in self.all_steps())


@cache
def keys_in(group: Group) -> tuple[Key, ...]:
    return tuple(key for key in keys_of(Instance) if key.group == group)


@cache
def _hashed_fields(group: Group) -> tuple[str, ...]:
    """The fields in one line of an id. The target is in the line of the tiling."""
    names = tuple(key.field for key in keys_in(group))
    return ("target", *names) if group == "tiling" else names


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
        steps = (
            replace(step, callee=self(step.callee))
            if isinstance(step, InstanceStep) and step.callee
            else step
            for step in instance.steps
        )
        return share_digests(instance.with_steps(steps), self._digests)
