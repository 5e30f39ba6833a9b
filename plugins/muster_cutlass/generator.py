"""Running CUTLASS's generator, and putting its operations into Muster's words."""

import re
from collections.abc import Iterator
from typing import Any

from cutlass_library import gemm_operation, generator, library
from cutlass_library.manifest import Manifest
from msgspec.structs import replace

from muster_cutlass import obstacles, settings
from muster_cutlass.kernel import Kernel, Scales, Scheme, Tensor

_OPTIONS = ["--kernels=all", "--operations=gemm", "--cuda-version=13.0.0"]
_ARCHITECTURES = settings.architectures()
_IS_CHECKOUT = settings.tree().is_checkout
#: The kernel is told this, and any multiple of its tile's k would do.
_GROUP_SIZE = 128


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
    tile, obstacle = operation.tile_description, obstacles.obstacle(operation)

    def dtype(element: Any) -> str:
        return obstacles.dtype(element, is_checked=not obstacle)

    a, b, c, d = (
        Tensor(
            dtype(tensor.element), "row" if tensor.layout.name.startswith("Row") else "col", tensor.alignment
        )
        for tensor in (operation.A, operation.B, operation.C, operation.D)
    )
    if not operation.is_3x:
        c = d = Tensor(d.dtype, d.layout, min(d.align, 128 // library.DataTypeSize[operation.C.element]))
    elif library.is_tma_epilogue(operation.epilogue_schedule):
        c = Tensor(c.dtype, c.layout, library.get_tma_alignment(operation.C.element))
        d = Tensor(d.dtype, d.layout, library.get_tma_alignment(operation.D.element))
    kernel = Kernel(
        name=operation.procedural_name(),
        target=_target(operation),
        interface="3x" if operation.is_3x else "2x",
        a=a,
        b=b,
        c=c,
        d=d,
        acc=dtype(operation.accumulator_type()),
        compute=dtype(operation.element_epilogue),
        is_tf32=tile.math_instruction.element_a.name == "tf32",
        tile=tuple(operation.get_collective_tile_shape()),
        stages=tile.stages,
        macros={},
        obstacle=obstacle,
    )
    return kernel if obstacle else _described(kernel, operation)


def _described(kernel: Kernel, operation: Any) -> Kernel:
    if "Grouped" in operation.gemm_kind.name:
        return _grouped(kernel, operation)
    if operation.gemm_kind.name == "Sparse":
        definition = _definition(operation, gemm_operation.EmitSparseGemmInstance())
        return replace(kernel, interface="sparse_2x", is_sparse=True, definition=definition)
    if not operation.is_3x:
        math = operation.tile_description.math_instruction
        is_rounding = math.math_operation.name.endswith(("fast_f16", "fast_bf16")) or (
            kernel.is_tf32 and math.math_operation.name == "multiply_add_complex"
        )
        if conjugates := obstacles.conjugates(operation):
            definition = _definition(operation, gemm_operation.EmitGemmUniversalInstance())
            kernel = replace(kernel, conjugates=conjugates, definition=definition)
        return replace(kernel, macros=_macros_2x(operation), operand_dtype=math.element_a.name * is_rounding)
    scales, is_sparse = _scales(kernel, operation), "Sparse" in operation.gemm_kind.name
    is_plain = not (scales or is_sparse or operation.mixed_input_shuffle)
    # The first release's kernels keep its source, which is part of their ids.
    if (
        is_plain
        and not _IS_CHECKOUT
        and operation.arch == 90
        and operation.A.element.name in obstacles.FIRST_DTYPES
    ):
        return replace(kernel, macros=_macros_3x(operation))
    return replace(
        kernel,
        operand_dtype=kernel.b.dtype if scales and operation.mixed_input_mode else "",
        scales=scales,
        is_shuffled=operation.mixed_input_shuffle,
        is_sparse=is_sparse,
        macros=_macros_emitted(operation),
        definition=_definition(operation, gemm_operation.EmitGemmUniversal3xInstance()),
    )


def _grouped(kernel: Kernel, operation: Any) -> Kernel:
    emitter = gemm_operation.EmitGemmGroupedInstance
    if operation.is_3x:
        emitter = gemm_operation.EmitGemmUniversal3xInstance
    return replace(
        kernel,
        scales=_scales(kernel, operation),
        is_grouped=True,
        has_scalar_epilogue=operation.is_3x and "NoSmem" in operation.epilogue_schedule.name,
        definition=_definition(operation, emitter()),
    )


def _scales(kernel: Kernel, operation: Any) -> Scales | None:
    if operation.gemm_kind.name.endswith("BlockwiseUniversal3x"):
        m, n, k = (getattr(operation, f"ScaleFactor{size}VecSize") for size in "MNK")
        return Scales(Scheme.blockwise, kernel.acc, (m, n, k))
    if operation.gemm_kind.name == "BlockScaledUniversal3x":
        k = 16 if re.search("^Nvf4|Vs16", operation.kernel_schedule.name) else 32
        return Scales(Scheme.block_scaled, operation.ScaleFactorA.name.removeprefix("u"), (1, 1, k))
    if operation.mixed_input_mode and (mode := operation.mixed_input_mode.name) != "ConvertOnly":
        scheme = Scheme.tables if library.DataTypeSize[operation.B.element] == 8 else Scheme.groups
        group = max(_GROUP_SIZE, kernel.tile[2])
        return Scales(scheme, kernel.b.dtype, (1, 1, group), has_offset=mode == "ScaleWithZeroPoint")
    return None


def _target(operation: Any) -> str:
    """From Hopper on, that is the oldest of the named architectures that the kernel is for."""
    if operation.arch < 90:
        return f"compute_{operation.arch}"
    oldest = operation.tile_description.minimum_compute_capability
    return next(f"sm_{name}" for name in _ARCHITECTURES if settings.number(name) >= oldest)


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
    macros = _scheduler(operation)
    if 0 in operation.tile_description.cluster_shape:
        macros["DYNAMIC_CLUSTER"] = "1"
    for letter, tensor in (("A", operation.A), ("B", operation.B)):
        if told := obstacles.RUNTIME_DTYPES.get(tensor.element.name):
            macros[f"RUNTIME_{letter}"] = told.upper()
    return macros


def _definition(operation: Any, emitter: Any) -> str:
    """The generator's own C++, as one line, in which the kernel is called `Emitted`."""
    text = re.sub("//.*", "", emitter.emit(operation))
    return " ".join(text.replace(operation.procedural_name(), "Emitted").split())
