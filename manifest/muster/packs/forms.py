"""Reading, writing and describing declared keys, by the form of each one's value."""

import inspect
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, get_args

from msgspec import Struct

from muster.errors import Invalid
from muster.files import fields
from muster.files.fields import Fields
from muster.files.json_schema import NULL, TEXT, Properties, Schema, either, list_of, mapping, named, such_as
from muster.files.syntax import normal_key
from muster.model import epilogues, operations
from muster.model.dtypes import DType, Layout, parse_dtype
from muster.model.expressions import Definitions
from muster.model.groups import GroupLayout
from muster.model.instance import Step
from muster.model.keys import Form, Key, keys_of
from muster.model.numerics import parse_float_dtype, parse_signed_dtype
from muster.model.outputs import Reduction
from muster.model.signature import written
from muster.model.sparsity import Sparsity
from muster.model.steps import CallStep, FunctionStep
from muster.packs import details, results, sources, values
from muster.packs.values import Context

#: Each kind of step by its first key, such as `module`.
STEP_KINDS: dict[str, Any] = {keys_of(kind)[0].name: kind for kind in get_args(Step)}
STEP_KEYS = {name: {key.name: key for key in keys_of(kind)} for name, kind in STEP_KINDS.items()}

Read = Callable[[Any, Context, Key], Any]


class Syntax(Struct, frozen=True):
    """What a form means in a file."""

    read: Read
    #: The JSON Schema, or a function that gives it for a key.
    schema: Schema | Callable[[Key], Schema]
    #: Gives the plain data that reads back as a value. Without it, the value is plain data already.
    write: Callable[[Any], Any] | None = None
    #: Gives what is written in place of None.
    write_none: Callable[[], Any] = lambda: None


def read_value(key: Key, context: Context, value: Any) -> Any:
    return _SYNTAX[key.form].read(value, context, key)


def read_fields(keys: Iterable[Key], entry: Fields, context: Context) -> dict[str, Any]:
    """The value of each key's field, or its default."""
    given = SimpleNamespace(signature=context.known_signature)
    for key in keys:
        if key.name in entry or key.is_required:
            setattr(given, key.field, entry.need(key.name, partial(read_value, key, context)))
        else:
            setattr(given, key.field, key.default_given(given))
    del given.signature
    return vars(given)


def write_fields(record: Struct) -> dict[str, Any]:
    """Every key of a record, as plain data in canonical spelling."""
    entry = {}
    for name, field, write, write_none in _writers(type(record)):
        value = getattr(record, field)
        if value is None:
            entry[name] = write_none()
        else:
            entry[name] = write(value) if write else value
    return entry


def write_defaults(record: type[Struct]) -> dict[str, Any]:
    """Likewise the default of each key, unless it depends on other keys."""
    return {
        name: write_none() if key.default is None else write(key.default) if write else key.default
        for key, (name, _, write, write_none) in zip(keys_of(record), _writers(record), strict=True)
        if not key.is_required and not callable(key.default)
    }


@cache
def _writers(record: type[Struct]) -> list[tuple[str, str, Any, Any]]:
    pairs = [(key, _SYNTAX[key.form]) for key in keys_of(record)]
    return [(key.name, key.field, syntax.write, syntax.write_none) for key, syntax in pairs]


def properties(keys: Iterable[Key]) -> Properties:
    described = {}
    for key in keys:
        schema = _SYNTAX[key.form].schema
        described[key.name] = (schema(key) if callable(schema) else schema, key.description)
    return described


def schema_of(keys: Collection[Key]) -> Schema:
    return mapping(properties(keys), *[key.name for key in keys if key.is_required], other=VARIABLE)


def _choices(key: Key, context: Context) -> Collection[Any]:
    return key.choices(context.signature) if callable(key.choices) else key.choices


def _read_choice(value: Any, context: Context, key: Key) -> str:
    return fields.one_of(key.name, _choices(key, context))(value)


def _read_buffers(value: Any, context: Context, key: Key) -> tuple[str, ...]:
    return tuple(sorted(set(fields.each(fields.one_of("buffer", _choices(key, context)))(value))))


def _read_sizes(value: Any, context: Context, key: Key) -> tuple[str, ...]:
    choices = _choices(key, context)
    with suppress(Invalid):
        return tuple(choices) if fields.boolean(value) else ()
    names = value.split(",") if isinstance(value, str) else value
    given = fields.each(fields.one_of("size", choices))(names)
    return tuple(size for size in choices if size in given)


def _read_count(value: Any, context: Context, key: Key) -> int:
    allowed = _choices(key, context)
    assert isinstance(allowed, range)
    return values.read_count(value, context, allowed[0], allowed[-1])


def _read_mapping(value: Any, context: Context, key: Key) -> Any:
    keys = keys_of(key.type)
    return key.type(**read_fields(keys, Fields(value, [inner.name for inner in keys]), context))


def _read_steps(value: Any, context: Context, key: Key) -> tuple[Step, ...]:
    if not (steps := fields.each(partial(_read_step, context))(value)) and key.is_required:
        raise Invalid("an instance needs at least one step")
    return steps


def _read_step(context: Context, value: Any) -> Step:
    if callable(value):
        value = {"call": value}
    kinds = [name for name in map(normal_key, fields.mapping(value)) if name in STEP_KINDS]
    if len(kinds) != 1:
        Fields(value, {name for keys in STEP_KEYS.values() for name in keys})  # Names a misspelt key.
        *others, last = (f"`{name}`" for name in STEP_KINDS)
        raise Invalid(f"a step has exactly one of {', '.join(others)} and {last}")
    kind, keys = STEP_KINDS[kinds[0]], STEP_KEYS[kinds[0]]
    entry = Fields(value, keys)
    if kind is CallStep:
        return _read_call(entry, context)
    place = {"folder": str(context.folder)} if kind is FunctionStep else {}
    step: Step = kind(**read_fields(keys.values(), entry, context), **place)
    return step


def _read_call(entry: Fields, context: Context) -> CallStep:
    """Without `uses`, a function is given its required parameters."""
    function = entry.need("call", values.read_function)
    if "uses" not in entry:
        parameters = inspect.signature(function).parameters.values()
        entry.values["uses"] = [
            p.name for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD
        ]
    plain = getattr(function, "func", function)
    name = f"{plain.__module__}.{getattr(plain, '__qualname__', type(plain).__qualname__)}"
    return CallStep(name=name, **read_fields(keys_of(CallStep), entry, context))


def _write_steps(steps: tuple[Step, ...]) -> list[dict[str, Any]]:
    entries = list(map(write_fields, steps))
    for step, entry in zip(steps, entries, strict=True):
        if isinstance(step, CallStep):
            entry["call"] = step.name
    return entries


def _write_expression(text: str) -> str | int:
    return int(text) if text.isdecimal() else text


def _write_definitions(definitions: Definitions) -> dict[str, str | int]:
    return {name: _write_expression(text) for name, text in definitions}


def _write_by_name(pairs: tuple[tuple[str, Any], ...]) -> Any:
    return written(pairs) if pairs else {}


def _write_texts(items: Iterable[object]) -> list[str]:
    return list(map(str, items))


def _write_alignments(pairs: tuple[tuple[str, int], ...]) -> int | dict[str, int]:
    alignments = dict(pairs)
    return alignments["a"] if len(set(alignments.values())) == 1 else alignments


def _alone(read: Callable[[Any], Any]) -> Read:
    return lambda value, context, key: read(value)


def _in_context(read: Callable[[Any, Context], Any]) -> Read:
    return lambda value, context, key: read(value, context)


def _choice_schema(key: Key) -> Schema:
    return TEXT if callable(key.choices) else {"enum": list(key.choices)}


#: A matrix variable, which YAML reads as a mapping where it has no quotes.
VARIABLE: Schema = {"$ref": "#/definitions/variable"}
_EXPRESSION: Schema = {"type": ["string", "number", "boolean"]}
EXPRESSIONS = list_of(either(_EXPRESSION, VARIABLE))
_NAMED_EXPRESSIONS = named(either(_EXPRESSION, VARIABLE))
_DTYPE = such_as(DType)
_MATRIX = such_as(f"{dtype}:{layout}" for dtype in DType for layout in (Layout.row, Layout.col))
_ARGUMENTS = list_of(either(such_as(["ptr a", "i32 m", "pad 4"]), VARIABLE))
_TEXTS = list_of(either(TEXT, VARIABLE))
_SOURCE = {
    "source": (TEXT, "A file to compile on first use."),
    "defines": (_NAMED_EXPRESSIONS, "Macros."),
    "includes": (_TEXTS, "Folders for the include path."),
    "flags": (_TEXTS, "The compiler's flags, which follow Muster's own."),
    "libraries": (_TEXTS, "Libraries to link: names as for -l, sonames or files."),
}
_OPERAND = such_as(f"f32:{layout}" for layout in Layout)
_LAYOUT = such_as(GroupLayout)
_GROUPS = {
    "layout": (_LAYOUT, "Where each group's rows lie."),
    "align": (TEXT, "Each group starts at a multiple of this."),
    "top_k": (TEXT, "The groups to which each row of a is routed."),
}
_OUTPUT = {
    "type": (_OPERAND, "Its dtype and layout."),
    "value": (TEXT, "An epilogue, which may also read `result`. Default: result."),
    "reduction": (such_as(Reduction), "How a per_row, per_col or scalar output combines the values."),
}
_QUANTIZATION = {
    "scale": (_MATRIX, "A matrix with an element for each block, as dtype:layout."),
    "zero": (either(_MATRIX, TEXT), "Such a matrix, or a whole number."),
    "offset": (_MATRIX, "Such a matrix."),
    "block": (EXPRESSIONS, "Rows and columns of the operand. A size's name means its whole axis."),
}


def _by_name(schema: Schema) -> Schema:
    return named(either(schema, VARIABLE, NULL))


_SYNTAX = {
    Form.text: Syntax(_alone(fields.text), TEXT),
    Form.boolean: Syntax(_alone(fields.boolean), {"type": "boolean"}),
    Form.choice: Syntax(_read_choice, _choice_schema),
    Form.count: Syntax(_read_count, TEXT),
    Form.relative_error: Syntax(_in_context(values.read_relative_error), TEXT),
    Form.mapping: Syntax(_read_mapping, lambda key: schema_of(keys_of(key.type)), write_fields),
    Form.dtype: Syntax(_alone(parse_dtype), _DTYPE, str),
    Form.signed_dtype: Syntax(_alone(parse_signed_dtype), _DTYPE, str),
    Form.float_dtype: Syntax(_alone(parse_float_dtype), _DTYPE, str),
    Form.sum_dtype: Syntax(_in_context(values.read_sum_dtype), _DTYPE, str),
    Form.matrix: Syntax(_alone(values.read_matrix), _MATRIX, str),
    Form.operands: Syntax(
        _alone(fields.each(values.read_operand)),
        list_of(either(_OPERAND, VARIABLE)),
        _write_texts,
    ),
    Form.operation: Syntax(
        lambda value, context, key: values.read_operation(value, context.operations),
        such_as(operations.BUILT_IN),
        lambda operation: operation.name,
    ),
    Form.epilogue: Syntax(
        lambda value, context, key: epilogues.canonical(fields.text(value), context.definitions),
        such_as(epilogues.NAMED),
    ),
    Form.target: Syntax(_alone(fields.parse_target), such_as(["host", "sm_80", "sm_90a", "gfx942"])),
    Form.tile: Syntax(_in_context(values.read_tile), EXPRESSIONS, list),
    Form.alignments: Syntax(
        _in_context(values.read_alignments),
        either(EXPRESSIONS, named(either(TEXT, VARIABLE))),
        _write_alignments,
    ),
    Form.alias: Syntax(
        _in_context(values.read_alias),
        mapping({"out": (such_as(["d0"]), "The input whose buffer it shares.")}, other=VARIABLE),
        lambda name: {"out": name},
        write_none=dict,
    ),
    Form.quantizations: Syntax(
        _in_context(details.read_quantizations),
        _by_name(mapping(_QUANTIZATION, other=VARIABLE)),
        _write_by_name,
    ),
    Form.packings: Syntax(
        _in_context(details.read_packings),
        _by_name(such_as(["(k1 k2:4) (n1 n2:16) -> n1 k1 n2 k2"])),
        _write_by_name,
    ),
    Form.sparsities: Syntax(_alone(details.read_sparsities), _by_name(such_as(Sparsity)), _write_by_name),
    Form.groups: Syntax(
        _in_context(results.read_groups), either(_LAYOUT, mapping(_GROUPS, "layout", other=VARIABLE)), written
    ),
    Form.outputs: Syntax(
        _in_context(results.read_outputs),
        _by_name(either(_OPERAND, mapping(_OUTPUT, "type", other=VARIABLE))),
        _write_by_name,
    ),
    Form.reduction: Syntax(_alone(results.read_own_reduction), such_as(Reduction), str),
    Form.inputs: Syntax(_alone(details.read_inputs), _TEXTS, list),
    Form.buffer_sizes: Syntax(_alone(details.read_buffer_sizes), _NAMED_EXPRESSIONS, _write_definitions),
    Form.buffers: Syntax(_read_buffers, lambda key: list_of(either(_choice_schema(key), VARIABLE)), list),
    Form.sizes: Syntax(_read_sizes, either({"type": "boolean"}, list_of(either(TEXT, VARIABLE))), list),
    Form.expression: Syntax(_in_context(values.read_expression), _EXPRESSION, _write_expression),
    Form.condition: Syntax(_in_context(values.read_expression), _EXPRESSION),
    Form.conditions: Syntax(_in_context(values.read_expressions), EXPRESSIONS, list),
    Form.dimensions: Syntax(
        _in_context(values.read_dimensions), EXPRESSIONS, lambda texts: list(map(_write_expression, texts))
    ),
    Form.variables: Syntax(_in_context(values.read_variables), EXPRESSIONS, list),
    Form.bindings: Syntax(_in_context(values.read_bindings), _NAMED_EXPRESSIONS, _write_definitions),
    Form.definitions: Syntax(_alone(values.read_definitions), _NAMED_EXPRESSIONS, _write_definitions),
    Form.steps: Syntax(_read_steps, list_of({"$ref": "#/definitions/step"}), _write_steps),
    Form.binary: Syntax(
        lambda value, context, key: values.read_binary(value, context.folder),
        either(TEXT, mapping(_SOURCE, "source", other=VARIABLE)),
        sources.write_binary,
    ),
    Form.symbol: Syntax(_alone(values.read_symbol), TEXT),
    Form.kernel_arguments: Syntax(_in_context(values.read_kernel_arguments), _ARGUMENTS, _write_texts),
    Form.library_arguments: Syntax(_in_context(values.read_library_arguments), _ARGUMENTS, _write_texts),
    Form.function: Syntax(_alone(values.read_function), {"not": {}}),
    Form.import_name: Syntax(_alone(values.read_import_name), TEXT),
    Form.exception_names: Syntax(
        _alone(fields.each(values.read_exception_name)), list_of(either(TEXT, VARIABLE)), list
    ),
}
