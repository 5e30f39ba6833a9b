"""How a pack's key is declared.

A key is a field of `Instance`, `Signature`, `Numerics` or a step that is annotated with a `Key`:

    flush: Annotated[bool, Key(Form.boolean, "Whether subnormals may become zero.")] = False

The reader, the records, the tables, the JSON Schema and the id all follow from that line.
"""

from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from functools import cache
from types import SimpleNamespace
from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec import NODEFAULT, Struct
from msgspec.structs import fields, replace


class Form(Enum):
    """How a value is written in a pack. `muster.packs.forms` reads, writes and describes each form."""

    text = auto()
    boolean = auto()
    #: One of the key's `choices`, which are words.
    choice = auto()
    #: A constant expression, whose value is in the key's `choices`, which are a range.
    count = auto()
    relative_error = auto()
    #: A mapping whose keys are declared by the field's own type, as those of `numerics` are.
    mapping = auto()

    dtype = auto()
    signed_dtype = auto()
    #: A real floating-point dtype.
    float_dtype = auto()
    #: A dtype for sums, which must be signed if the accumulator is.
    sum_dtype = auto()
    #: `dtype:layout`, where the layout is row or col.
    matrix = auto()
    #: A list of `dtype:layout`, with any layouts.
    operands = auto()
    operation = auto()
    epilogue = auto()
    target = auto()
    tile = auto()
    alignments = auto()
    alias = auto()
    #: Each of these maps some inputs' names to what it names.
    quantizations = auto()
    packings = auto()
    sparsities = auto()
    groups = auto()
    outputs = auto()
    reduction = auto()
    #: A set of inputs' names.
    inputs = auto()
    #: A mapping from new pointers' names to expressions for their bytes.
    buffer_sizes = auto()
    #: A set of the key's `choices`, which are names of buffers.
    buffers = auto()
    #: A set of the key's `choices`, which are names of sizes, or `true` for all of them.
    sizes = auto()

    expression = auto()
    condition = auto()
    conditions = auto()
    #: One to three expressions.
    dimensions = auto()
    #: A list of variables' names.
    variables = auto()
    #: A mapping from another instance's variables to expressions.
    bindings = auto()
    #: The names and expressions under `let`.
    definitions = auto()

    steps = auto()
    binary = auto()
    #: A function's name in a step's binary.
    symbol = auto()
    kernel_arguments = auto()
    library_arguments = auto()
    function = auto()
    #: `module:name`, or the path of a pickled function.
    import_name = auto()
    #: A list of built-in exceptions' names, or of `module:name`.
    exception_names = auto()


#: A table stores the values of a group's keys together, and an id hashes them as one line.
#: - `tiling` holds constants that do not depend on the signature.
#: - `conditions` holds expressions that are evaluated for each problem.
#: - `traits` holds everything else.
Group = Literal["tiling", "conditions", "traits"]


class Key(Struct, frozen=True):
    form: Form
    #: One sentence, which editors show.
    description: str
    #: The key's spelling in a pack, if that is not the field's name.
    name: str = ""
    #: This overrides the field's default. A key that has neither is required. A function is given an object
    #: whose attributes are the earlier fields of the same record and group. For the traits, `numerics` among
    #: them, the object also has the `signature`.
    default: Any = ...
    #: The values that are allowed, or a function that gives them for a signature.
    choices: Collection[Any] | Callable[[Any], Collection[Any]] = ()
    #: This matters only for the fields of `Instance`. With None, a table has special code for the key.
    group: Group | None = "traits"
    #: `keys_of` fills these in from the field.
    field: str = ""
    type: Any = None

    @property
    def is_required(self) -> bool:
        return self.default is ...

    def default_given(self, earlier: SimpleNamespace) -> Any:
        return self.default(earlier) if callable(self.default) else self.default


@cache
def keys_of(record: type[Struct]) -> tuple[Key, ...]:
    """The keys that a record declares, in the order of its fields."""
    keys = []
    for field in fields(record):
        if get_origin(field.type) is Annotated:
            annotation, key = get_args(field.type)
            default = field.default if key.is_required and field.default is not NODEFAULT else key.default
            name = key.name or field.name
            keys.append(replace(key, name=name, default=default, field=field.name, type=annotation))
    return tuple(keys)


def defaults_of(record: type[Struct], signature: object) -> Any:
    """The record that a pack describes by leaving all of its keys out."""
    values = SimpleNamespace(signature=signature)
    for key in keys_of(record):
        setattr(values, key.field, key.default_given(values))
    del values.signature
    return record(**vars(values))


#: For each form whose expressions are evaluated when a problem is run, the expressions in a value.
_EXPRESSIONS: dict[Form, Callable[[Any], Iterable[str]]] = {
    Form.expression: lambda text: (text,),
    Form.condition: lambda text: (text,),
    Form.conditions: tuple,
    Form.dimensions: tuple,
    Form.variables: tuple,
    Form.bindings: lambda pairs: [text for _, text in pairs],
    Form.buffer_sizes: lambda pairs: [text for _, text in pairs],
    Form.kernel_arguments: lambda arguments: [argument.value for argument in arguments],
    Form.library_arguments: lambda arguments: [argument.value for argument in arguments],
}


@cache
def _expression_fields(record: type[Struct]) -> list[tuple[str, Callable[[Any], Iterable[str]]]]:
    return [(key.field, _EXPRESSIONS[key.form]) for key in keys_of(record) if key.form in _EXPRESSIONS]


def expressions_in(record: Struct) -> tuple[str, ...]:
    """Every expression under a record's own keys. Those of an instance do not include its steps'."""
    texts: list[str] = []
    for field, expressions in _expression_fields(type(record)):
        if value := getattr(record, field):
            texts += expressions(value)
    return tuple(texts)
