"""The `numerics` that an instance declares, and the weaker ones that could be true of it."""

from types import SimpleNamespace

from msgspec.structs import asdict, replace

from muster import DType, Instance
from muster.model.keys import keys_of
from muster.model.numerics import Numerics
from muster.packs.forms import read_value, write_fields
from muster.packs.values import Context
from muster_sweep.cases import epilogue_traits
from muster_sweep.verdicts import Declaration

_NUMERICS = next(key for key in keys_of(Instance) if key.name == "numerics")
#: The exact probes leave an accumulator's top bit or two unused, so they cannot tell finer steps apart.
_ACC_BITS = range(49, 12, -3)
#: A function that is further off than the last of these is another function.
_FUNCTION_ERRORS = [
    error
    for power in range(-15, -2)
    for digits in (1, 1.5, 2, 3, 5, 7)
    if (error := float(f"{digits}e{power}")) <= 2e-3
]
#: A `function_error` is this many times what was seen, so that other seeds pass too.
FUNCTION_MARGIN = 1.5

#: One way in which an instance may be less precise: ever weaker keys.
Ladder = list[Declaration]


def declared(instance: Instance) -> Declaration:
    """The keys of its `numerics` that do not have their defaults."""
    numerics = instance.numerics
    given, written = SimpleNamespace(signature=instance.signature, **asdict(numerics)), write_fields(numerics)
    changed = (key for key in keys_of(Numerics) if getattr(numerics, key.field) != key.default_given(given))
    return {key.name: written[key.name] for key in changed}


def declaring(instance: Instance, changes: Declaration) -> Instance:
    """The instance as its pack would give it, were these keys added to its `numerics`."""
    numerics = read_value(_NUMERICS, Context((), instance.signature), declared(instance) | changes)
    return replace(instance, numerics=numerics)


def families(instance: Instance) -> list[dict[str, Ladder]]:
    """Ladders that go down to f32, and then to each 16-bit dtype.

    A kernel keeps to one of those, most likely its tensors'. A mix, or several keys of the other one, could
    cover the same errors without being true. Integer arithmetic has none, since it is exact or wrong.
    """
    if instance.computation.acc.number.is_integer and instance.numerics.epilogue_dtype.number.is_integer:
        return []
    has_bf16 = any(tensor.dtype is DType.bf16 for tensor in instance.tensors)
    halves = (DType.bf16, DType.f16) if has_bf16 else (DType.f16, DType.bf16)
    return [_ladders(instance, narrowest) for narrowest in (DType.f32, *halves)]


def _ladders(instance: Instance, narrowest: DType) -> dict[str, Ladder]:
    """By key, the most permissive first. That of `partial` has `acc_bits` among its rungs."""
    numerics, computation = instance.numerics, instance.computation
    acc, dtypes = computation.acc, list(dict.fromkeys((DType.f32, narrowest)))
    found: dict[str, Ladder] = {}

    def add(key: str, than: DType, choices: list[DType]) -> None:
        found[key] = [{key: str(d)} for d in choices if d.number.precision < than.number.precision]

    if not acc.number.is_integer:
        sums: dict[int, Declaration] = {bits: {"acc_bits": bits} for bits in _ACC_BITS}
        sums |= {dtype.number.precision: {"partial": str(dtype)} for dtype in dtypes}
        kept = range(narrowest.number.precision, min(numerics.acc_bits, numerics.partial.number.precision))
        found["partial"] = [sums[bits] for bits in reversed(kept) if bits in sums]
    is_whole = all(dtype.number.is_integer for dtype in (acc, *(t.dtype for t in computation.tensors)))
    if computation.formulas != ("identity",) and not is_whole:
        add("epilogue_dtype", numerics.epilogue_dtype, dtypes)
    if not acc.number.is_integer:
        operands = list(dtypes)
        is_wide = (
            any(f.dtype.number.width >= 32 for f in computation.factors) and not computation.is_quantized
        )
        if narrowest is not DType.f32 and is_wide:
            operands[1:] = [DType.tf32, DType.bf16] if narrowest is DType.bf16 else [DType.tf32]
        add("operand_dtype", numerics.operand_dtype or acc, operands)
        add("sum_dtype", numerics.sum_dtype or acc, dtypes)
    if any(map(epilogue_traits.has_function, computation.formulas)):
        errors = (error for error in _FUNCTION_ERRORS if error > numerics.function_error * FUNCTION_MARGIN)
        found["function_error"] = [{"function_error": error} for error in errors]
    if numerics.rounding == "nearest":
        found["rounding"] = [{"rounding": "toward_zero"}]
    if not numerics.flush:
        found["flush"] = [{"flush": True}]
    return found


def overflows(instance: Instance) -> list[Declaration]:
    """A narrow output may saturate unannounced. One that is declared to, and wraps, is at fault."""
    is_narrow = any(own.dtype.number.max <= DType.f16.number.max for own in instance.computation.outputs)
    return [{}, {"overflow": "saturate"}] if is_narrow and instance.numerics.overflow == "wrap" else [{}]
