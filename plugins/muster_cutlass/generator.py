"""Running CUTLASS's generator, and putting its operations into Muster's words."""

import re
from collections.abc import Iterator
from typing import Any

from cutlass_library import gemm_operation, generator, library
from cutlass_library.manifest import Manifest

from muster_cutlass import settings
from muster_cutlass.kernel import Kernel, Tensor

_OPTIONS = ["--kernels=all", "--operations=gemm", "--cuda-version=13.0.0"]
_ARCHITECTURES = settings.architectures()
_IS_CHECKOUT = settings.tree().is_checkout

#: The dtypes whose kernels are described. Ids depend on this list, so it does not follow `muster.DType`.
_DTYPES = {"s32": "i32", "s8": "i8", "s4": "i4", "void": "none"} | {
    name: name for name in ("f64", "f32", "tf32", "f16", "bf16", "e4m3", "e5m2", "cf32")
}
#: A kernel with any other dtype is not checked, and is listed under the nearest of those.
_STAND_INS = {"u8": "i8", "u4": "i4", "s2": "i4", "u2": "i4", "b1": "i4", "cf64": "cf32"}
#: Words in the name of an operation's kind or arithmetic, and the obstacle that each stands for.
_OBSTACLES = {
    "Sparse": "sparse",
    "Grouped": "grouped",
    "Blockwise": "scaled_by_blocks",
    "BlockScaled": "scaled_by_blocks",
    "Planar": "planar_complex",
    "fast_f16": "rounding_inputs",
    "fast_bf16": "rounding_inputs",
}


def operations() -> list[Any]:
    arguments = generator.define_parser().parse_args(
        [*_OPTIONS, f"--architectures={';'.join(_ARCHITECTURES)}"]
    )
    manifest = Manifest(arguments)
    generations = (found[1] for name in vars(generator) if (found := re.fullmatch(r"GenerateSM(\d+)", name)))
    for generation in sorted(map(int, generations)):
        if generation <= settings.number(_ARCHITECTURES[-1]):
            getattr(generator, f"GenerateSM{generation}")(manifest, arguments.cuda_version)
    # The generator goes through sets, whose order differs from process to process. Shards follow the order.
    return [operation for _, operation in sorted(manifest.operations_by_name.items())]


def kernels() -> Iterator[Kernel]:
    return map(kernel_of, operations())


def kernel_of(operation: Any) -> Kernel:
    tile = operation.tile_description
    a, b, c, d = (_tensor(tensor) for tensor in (operation.A, operation.B, operation.C, operation.D))
    obstacle = _obstacle(operation)
    if not operation.is_3x:
        c = d = Tensor(d.dtype, d.layout, min(d.align, 128 // library.DataTypeSize[operation.C.element]))
    elif library.is_tma_epilogue(operation.epilogue_schedule):
        c = Tensor(c.dtype, c.layout, library.get_tma_alignment(operation.C.element))
        d = Tensor(d.dtype, d.layout, library.get_tma_alignment(operation.D.element))
    is_emitted = operation.is_3x and (_IS_CHECKOUT or operation.arch > 90)
    macros = _macros_emitted if is_emitted else _macros_3x if operation.is_3x else _macros_2x
    return Kernel(
        name=operation.procedural_name(),
        target=_target(operation),
        interface="3x" if operation.is_3x else "2x",
        a=a,
        b=b,
        c=c,
        d=d,
        acc=_dtype(operation.accumulator_type()),
        compute=_dtype(operation.element_epilogue),
        is_tf32=tile.math_instruction.element_a.name == "tf32",
        tile=tuple(operation.get_collective_tile_shape()),
        stages=tile.stages,
        macros={} if obstacle else macros(operation),
        definition=_definition(operation) if is_emitted and not obstacle else "",
        obstacle=obstacle,
    )


def _target(operation: Any) -> str:
    """From Hopper on, that is the oldest of the named architectures that the kernel is for."""
    if operation.arch < 90:
        return f"compute_{operation.arch}"
    oldest = operation.tile_description.minimum_compute_capability
    return next(f"sm_{name}" for name in _ARCHITECTURES if settings.number(name) >= oldest)


def _dtype(element: Any) -> str:
    return _DTYPES.get(element.name) or _STAND_INS.get(element.name, "e4m3")


def _tensor(tensor: Any) -> Tensor:
    layout = "row" if tensor.layout.name.startswith("Row") else "col"
    return Tensor(_dtype(tensor.element), layout, tensor.alignment)


def _obstacle(operation: Any) -> str:
    instruction = operation.tile_description.math_instruction
    tensors = (operation.A, operation.B, operation.C, operation.D)
    for tensor in tensors:
        if tensor.element.name not in _DTYPES:
            return f"using_{tensor.element.name}"
    for word, obstacle in _OBSTACLES.items():
        if word in operation.gemm_kind.name or word in instruction.math_operation.name:
            return obstacle
    if any("Interleaved" in tensor.layout.name for tensor in tensors):
        return "interleaved"
    if any(tensor.complex_transform.name == "conj" for tensor in tensors):
        return "conjugated"
    if operation.is_3x and operation.A.element.name == "cf32":
        return "complex_on_blackwell"
    if operation.is_complex() and instruction.element_a.name == "tf32":
        return "rounding_inputs"
    if operation.mixed_input_shuffle:
        return "shuffled"
    if operation.mixed_input_mode and operation.mixed_input_mode.name != "ConvertOnly":
        return "scaled_by_groups"
    return ""


def _listed(sizes: Any) -> str:
    return ",".join(map(str, sizes))


def _last(qualified: str) -> str:
    return qualified.rpartition("::")[2]


def _macros_2x(operation: Any) -> dict[str, str]:
    tile = operation.tile_description
    return {
        "ARCH": f"Sm{operation.arch}",
        "OPCODE": _last(library.OpcodeClassTag[tile.math_instruction.opcode_class]),
        "WARP": _listed(size // count for size, count in zip(tile.tile_shape, tile.warp_count, strict=True)),
        "INSTRUCTION": _listed(tile.math_instruction.instruction_shape),
        "MATH": _last(library.MathOperationTag[tile.math_instruction.math_operation]),
        "FUNCTOR": _last(library.EpilogueFunctorTag[operation.epilogue_functor]),
        "SWIZZLE": _last(library.SwizzlingFunctorTag[operation.swizzling_functor]),
    }


def _macros_3x(operation: Any) -> dict[str, str]:
    epilogue = library.EpilogueScheduleTag[operation.epilogue_schedule]
    return {
        "CLUSTER": _listed(operation.tile_description.cluster_shape),
        "SCHEDULE": library.KernelScheduleTag[operation.kernel_schedule].removeprefix("cutlass::gemm::"),
        "EPILOGUE_SCHEDULE": epilogue.removeprefix("cutlass::"),
    } | _scheduler(operation)


def _scheduler(operation: Any) -> dict[str, str]:
    return {"STREAM_K": "1"} if operation.tile_scheduler.name == "StreamK" else {}


def _macros_emitted(operation: Any) -> dict[str, str]:
    is_dynamic = 0 in operation.tile_description.cluster_shape
    return _scheduler(operation) | ({"DYNAMIC_CLUSTER": "1"} if is_dynamic else {})


def _definition(operation: Any) -> str:
    """The generator's own C++, as one line, in which the kernel is called `Emitted`."""
    text = gemm_operation.EmitGemmUniversal3xInstance().emit(operation)
    return " ".join(re.sub("//.*", "", text).replace(operation.procedural_name(), "Emitted").split())
