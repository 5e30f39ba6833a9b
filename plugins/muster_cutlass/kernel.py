"""One kernel, in Muster's words."""

from msgspec import Struct


class Tensor(Struct, frozen=True):
    dtype: str
    layout: str
    #: In elements.
    align: int


class Kernel(Struct, frozen=True, kw_only=True):
    """d = alpha * a * b + beta * c, where c has the layout of d, or the dtype `none`."""

    name: str
    target: str
    #: CUTLASS's interface, `2x` or `3x`.
    interface: str
    a: Tensor
    b: Tensor
    c: Tensor
    d: Tensor
    acc: str
    #: The dtype of the epilogue and of its scalars.
    compute: str
    #: Whether the tensor cores take a and b as tf32, even if they are declared as f32.
    is_tf32: bool = False
    tile: tuple[int, int, int]
    #: 0 means as many as fit in shared memory.
    stages: int
    #: The template arguments that only its interface has.
    macros: dict[str, str]
    #: The C++ that the generator writes for it, if it is built from that and not from `macros` alone.
    definition: str = ""
    #: Why Muster cannot check it, as an identifier. Its dtypes may then be stand-ins.
    obstacle: str = ""
