"""A table's parts as MessagePack. They decode only to the types named here, so they run no code."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, cast

from msgspec import Raw, Struct, defstruct, msgpack
from msgspec.structs import asdict

from muster.model.expressions import Definitions
from muster.model.instance import InstanceStep, Step
from muster.model.keys import keys_of
from muster.model.signature import Signature
from muster.model.steps import Binary, FunctionStep, KernelStep, LibraryStep
from muster.tables.columns import Column, Memo, Rows
from muster.tables.groups import GROUPS
from muster.tables.lets import Lets
from muster.tables.table import Arguments
from muster.tables.texts import Texts

#: An array's type code, and its bytes.
_Numbers = tuple[str, memoryview]
_Column = tuple[list[Raw], _Numbers]
#: An `instance` step without its callee.
_Unlinked: Any = defstruct("_Unlinked", [(key.field, key.type) for key in keys_of(InstanceStep)])


class _Step(Struct, omit_defaults=True):
    kernel: KernelStep | None = None
    library: LibraryStep | None = None
    instance: _Unlinked | None = None
    function: FunctionStep | None = None

    @classmethod
    def of(cls, step: Step) -> "_Step":
        if isinstance(step, InstanceStep):
            return cls(instance=_Unlinked(*[getattr(step, key.field) for key in keys_of(InstanceStep)]))
        if isinstance(step, FunctionStep):
            return cls(function=step)
        return cls(kernel=step) if isinstance(step, KernelStep) else cls(library=cast(LibraryStep, step))

    def step(self) -> Step | None:
        if self.instance:
            return InstanceStep(**asdict(self.instance))
        return self.kernel or self.library or self.function


_STEPS = ("steps", "prepare")
_TYPES: dict[str, Any] = {
    "target": str,
    "signature": Signature,
    **{str(group): record for group, record in GROUPS.items()},
    **dict.fromkeys(_STEPS, list[_Step]),
    "arguments": Arguments,
    "binaries": Binary,
    "lets": Definitions,
}


def encode(name: str, part: Any) -> list[bytes]:
    """A part's blocks, each of which can be loaded alone."""
    if isinstance(part, Texts):
        texts = [part.block(number).encode() for number in part.blocks]
        return [msgpack.encode((len(part), _packed(part.order))), *texts]
    if isinstance(part, Lets):
        part = [(slot.values, _packed(slot.index)) for slot in part.slots], part.names, part.reads
    elif isinstance(part, Column):
        values = [list(map(_Step.of, steps)) for steps in part.values] if name in _STEPS else part.values
        part = values, _packed(part.index)
    elif isinstance(part, array):
        part = _packed(part)
    return [msgpack.encode(part)]


def decode(name: str, block: Callable[[int], bytes]) -> Any:
    data = block(0)
    if name in ("names", "symbols"):
        size, order = msgpack.decode(data, type=tuple[int, _Numbers])
        return Texts(size, lambda number: block(number + 1).decode(), _unpacked(order))
    if name == "lets":
        slots, names, reads = msgpack.decode(
            data, type=tuple[list[_Column], list[list[str]], dict[str, list[str]]]
        )
        return Lets([_column(name, slot) for slot in slots], names, reads)
    if name in _TYPES:
        return _column(name, msgpack.decode(data, type=_Column))
    return msgpack.decode(data) if name == "summary" else _unpacked(msgpack.decode(data, type=_Numbers))


def _packed(numbers: Rows) -> _Numbers:
    most = max(numbers, default=0)
    packed = array("B" if most < 1 << 8 else "H" if most < 1 << 16 else "I", numbers)
    return packed.typecode, memoryview(packed).cast("B")


def _unpacked(numbers: _Numbers) -> Rows:
    return numbers[1].cast(numbers[0])  # type: ignore[call-overload, no-any-return]


@cache
def _decoder(name: str) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(_TYPES[name])


class _Values(Memo[int, Any]):
    """A column's values, each decoded when it is first needed."""

    def __init__(self, name: str, encoded: list[Raw]) -> None:
        decode = _decoder(name).decode
        self._decoded = (lambda data: tuple(map(_Step.step, decode(data)))) if name in _STEPS else decode
        super().__init__(lambda number: self._decoded(encoded[number]))
        self._encoded = encoded

    def __len__(self) -> int:
        return len(self._encoded)

    def __iter__(self) -> Iterator[Any]:
        if super().__len__() < len(self):
            self.update(enumerate(map(self._decoded, self._encoded)))
        return map(self.__getitem__, range(len(self)))


def _column(name: str, column: _Column) -> Column[Any]:
    return Column(cast(Sequence[Any], _Values(name, column[0])), _unpacked(column[1]))
