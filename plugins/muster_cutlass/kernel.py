"""One kernel, in Muster's words."""

from enum import Enum, auto

from msgspec import Struct


class Tensor(Struct, frozen=True):
    dtype: str
    layout: str
    #: In elements.
    align: int


class Scheme(Enum):
    """CUTLASS's ways of scaling operands."""

    #: Mixed inputs: a is converted to b's dtype and scaled there, by groups along k.
    groups = auto()
    #: The same for i4 and fp8, where a's values are looked up in a table for each scale.
    tables = auto()
    #: The sum over each block of k is scaled in f32.
    blockwise = auto()
    #: Blackwell's tensor cores apply the scales, as for MX and NVFP4.
    block_scaled = auto()


class Scales(Struct, frozen=True):
    scheme: Scheme
    dtype: str
    #: How much of m, n and k shares a scale.
    block: tuple[int, int, int]
    #: CUTLASS calls it a zero point, but adds it after the scale.
    has_offset: bool = False


class Kernel(Struct, frozen=True, kw_only=True):
    """d = alpha * a * b + beta * c, where c has the layout of d, or the dtype `none`."""

    name: str
    target: str
    #: CUTLASS's interface: `2x`, `3x`, or `sparse_2x`.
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
    #: The dtype to which any other inputs are rounded on their way to the tensor cores.
    operand_dtype: str = ""
    scales: Scales | None = None
    is_shuffled: bool = False
    is_sparse: bool = False
    is_grouped: bool = False
    #: Whether a grouped kernel reads c and writes d an element at a time, whatever their `align` is.
    has_scalar_epilogue: bool = False
    #: Those of `a` and `b` that it conjugates.
    conjugates: tuple[str, ...] = ()
    tile: tuple[int, int, int]
    #: 0 means as many as fit in shared memory.
    stages: int
    #: The template arguments that only its interface has.
    macros: dict[str, str]
    #: The C++ that the generator writes for it, if it is built from that and not from `macros` alone.
    definition: str = ""
    #: Why Muster cannot check it, as an identifier. Its dtypes may then be stand-ins.
    obstacle: str = ""
