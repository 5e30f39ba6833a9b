"""The launch steps that run code of their own. A step's first key says which kind of step it is."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct

from muster.model.expressions import Definitions
from muster.model.keys import Form, Key


class Argument(Struct, frozen=True):
    """`TYPE EXPRESSION`, or `pad BYTES`."""

    type: str
    value: str

    def __str__(self) -> str:
        return f"{self.type} {self.value}"


class Source(Struct, frozen=True, omit_defaults=True):
    """A file that is compiled on first use, with these macros defined."""

    path: str
    defines: Definitions = ()
    #: Absolute paths of folders, which are searched after the source's own.
    includes: tuple[str, ...] = ()
    #: Words for the compiler, which follow its usual ones.
    flags: tuple[str, ...] = ()
    #: Each is a file's absolute path, or a name as `-l` takes it.
    libraries: tuple[str, ...] = ()

    @property
    def options(self) -> tuple[str, ...]:
        return (*self.includes, *self.flags, *self.libraries)


#: A file's absolute path, or the source that it is built from.
Binary = str | Source

Symbol = Annotated[str, Key(Form.symbol, "The function's name in the binary.")]
When = Annotated[str | None, Key(Form.condition, "The step runs only if this holds.")]
_ARGUMENTS = "Each is TYPE EXPRESSION, or pad BYTES."
_ONES = ("1", "1", "1")


class KernelStep(Struct, frozen=True, kw_only=True):
    """A kernel that Muster launches itself."""

    binary: Annotated[
        Binary,
        Key(Form.binary, "A cubin, fatbin, PTX file, hsaco or, on the host, shared object.", name="module"),
    ]
    symbol: Symbol
    grid: Annotated[
        tuple[str, ...], Key(Form.dimensions, "In blocks: a list, or one comma-separated expression.")
    ] = _ONES
    block: Annotated[tuple[str, ...], Key(Form.dimensions, "In threads.")] = _ONES
    shared: Annotated[str, Key(Form.expression, "Bytes of dynamic shared memory.")] = "0"
    cluster: Annotated[tuple[str, ...] | None, Key(Form.dimensions, "In blocks.")] = None
    cooperative: Annotated[bool, Key(Form.boolean, "Whether all blocks must run at once.")] = False
    args: Annotated[tuple[Argument, ...], Key(Form.kernel_arguments, _ARGUMENTS)] = ()
    when: When = None

    def expressions(self) -> tuple[str, ...]:
        return (*self.grid, *self.block, *(self.cluster or ()), self.shared, *(a.value for a in self.args))


class LibraryStep(Struct, frozen=True, kw_only=True):
    """A host C function that launches through the vendor's own code."""

    binary: Annotated[
        Binary, Key(Form.binary, "A shared object whose C function launches the kernel.", name="library")
    ]
    symbol: Symbol
    supports: Annotated[
        str | None, Key(Form.symbol, "A function of the same arguments that returns NULL, or a reason.")
    ] = None
    workspace_size: Annotated[
        str | None, Key(Form.symbol, "A function of the same arguments that returns bytes.")
    ] = None
    returns: Annotated[
        str, Key(Form.choice, "A status that is 0 on success, or void.", choices=("status", "void"))
    ] = "status"
    args: Annotated[tuple[Argument, ...], Key(Form.library_arguments, _ARGUMENTS)] = ()
    when: When = None

    def expressions(self) -> tuple[str, ...]:
        return tuple(argument.value for argument in self.args)


class CallStep(Struct, frozen=True, kw_only=True):
    """A Python function, called with the variables that it `uses` as keyword arguments."""

    function: Annotated[Callable[..., Any] | None, Key(Form.function, "A Python function.", name="call")]
    #: The function's module and qualified name.
    name: str
    uses: Annotated[tuple[str, ...], Key(Form.variables, "The variables that the function is given.")] = ()
    when: When = None

    @property
    def file(self) -> str:
        """That of the function's module, if it has one."""
        function = getattr(self.function, "func", self.function)
        return getattr(sys.modules.get(getattr(function, "__module__", "")), "__file__", None) or ""

    def expressions(self) -> tuple[str, ...]:
        return self.uses


ARRAY_LIBRARIES = ("torch", "numpy", "cupy", "jax")
#: The suffix of a file that holds a function itself, as `muster_sweep.check` writes it.
PICKLE = ".pickle"


class FunctionStep(Struct, frozen=True, kw_only=True):
    """A Python function on a library's arrays. Only an executor imports it."""

    name: Annotated[str, Key(Form.import_name, "A Python function, as module:name.", name="function")]
    arrays: Annotated[str, Key(Form.choice, "The library whose arrays it takes.", choices=ARRAY_LIBRARIES)]
    contiguous: Annotated[bool, Key(Form.boolean, "Whether its arrays must have no padding.")] = False
    batched: Annotated[bool, Key(Form.boolean, "Whether its arrays have a leading batch axis.")] = False
    refusals: Annotated[
        tuple[str, ...], Key(Form.exception_names, "The exceptions with which it refuses a problem.")
    ] = ()
    uses: Annotated[
        tuple[str, ...], Key(Form.variables, "Which of batch and split_k its parameters take.")
    ] = ()
    when: When = None
    #: Where its module is looked for first.
    folder: str = ""

    def expressions(self) -> tuple[str, ...]:
        return self.uses

    @property
    def is_pickled(self) -> bool:
        return self.name.endswith(PICKLE)

    @property
    def file(self) -> Path:
        """The file that holds the function, if that lies in `folder`."""
        module = self.name.partition(":")[0].replace(".", "/")
        return Path(self.folder, self.name if self.is_pickled else f"{module}.py")
