"""Running CUTLASS's generator, and putting its operations into Muster's words."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cutlass_library
from cutlass_library import generator, library
from cutlass_library.manifest import Manifest

from muster_cutlass.kernel import Kernel, Tensor

HEADERS = Path(cutlass_library.source_path) / "include"

_OPTIONS = ["--architectures=80;90a", "--kernels=all", "--operations=gemm", "--cuda-version=13.0.0"]
_GENERATIONS = (50, 60, 61, 70, 75, 80, 89, 90)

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
    "Planar": "planar_complex",
    "fast_f16": "rounding_inputs",
    "fast_bf16": "rounding_inputs",
}


def operations() -> list[Any]:
    arguments = generator.define_parser().parse_args(_OPTIONS)
    manifest = Manifest(arguments)
    for generation in _GENERATIONS:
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
    return Kernel(
        name=operation.procedural_name(),
        target="sm_90a" if operation.arch == 90 else f"compute_{operation.arch}",
        interface="3x" if operation.is_3x else "2x",
        a=a,
        b=b,
        c=c,
        d=d,
        acc=_dtype(operation.accumulator_type()),
        compute=_dtype(operation.element_epilogue),
        is_tf32=tile.math_instruction.element_a.name == "tf32",
        tile=tuple(tile.tile_shape),
        stages=tile.stages,
        macros={} if obstacle else _macros_3x(operation) if operation.is_3x else _macros_2x(operation),
        obstacle=obstacle,
    )


def _dtype(element: Any) -> str:
    return _DTYPES.get(element.name) or _STAND_INS[element.name]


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
    } | ({"STREAM_K": "1"} if operation.tile_scheduler.name == "StreamK" else {})
