"""How a kernel takes operands that are scaled, shuffled or sparse."""

from msgspec import Struct

from muster import DType
from muster_cutlass.entries import ONE_AXIS_OF_BATCHES, Entry, grid_limits, operand, operand_args
from muster_cutlass.kernel import Kernel, Scales, Scheme

#: By a's bits: the order of `compute_memory_reordering_atom`, in which each thread's values lie together.
SHUFFLES = {
    4: "(m1 m2:2 m3:8) (k1 k2:2 k3:4 k4:2) -> k1 m1 m3 k3 k4 k2 m2",
    8: "(m1 m2:2 m3:8) (k1 k2:2 k3:4 k4:2) -> k1 m1 m3 k3 k2 k4 m2",
}
#: The order of `Sm1xxBlockScaledConfig`, in tiles of 128 x 4 scales.
SWIZZLES = {
    "scale_a": "(m1 m2:4 m3:32) (k1 k2:4) -> m1 k1 m3 m2 k2",
    "scale_b": "(k1 k2:4) (n1 n2:4 n3:32) -> n1 k1 n3 n2 k2",
}
#: By a's bits.
_SPARSITIES = {4: "4:8", 8: "2:4", 16: "2:4", 32: "1:2"}


class Format(Struct, frozen=True):
    """What a format adds to a kernel's entry."""

    keys: Entry = {}
    macros: dict[str, str] = {}
    #: What the kernel gets as a, with its strides, and as its two further pointers.
    a: tuple[str, str, str] = operand("a")
    pointers: tuple[str, str] = ("0", "0")
    #: The arguments of `cutlass_prepare`, if it has that step.
    prepare: tuple[str, ...] = ()


def of(kernel: Kernel) -> Format:
    if kernel.is_sparse:
        return _sparse_3x(kernel) if kernel.interface == "3x" else _sparse_2x(kernel)
    scaled = _scaled(kernel.scales) if kernel.scales else Format()
    if not kernel.is_shuffled:
        return scaled
    keys = {"packing": {"a": SHUFFLES[DType(kernel.a.dtype).bits]}, "zero_padded": ["a"]}
    return Format(scaled.keys | keys, scaled.macros | {"SHUFFLED": "1"}, ("a", "0", "0"), scaled.pointers)


def _scaled(scales: Scales) -> Format:
    """CUTLASS works out the strides of scales itself, so they are packed."""
    m, n, k = scales.block
    a: Entry = {"scale": f"{scales.dtype}:col", "block": [m, k]}
    both = {"quantized": {"a": a, "b": {"scale": f"{scales.dtype}:row", "block": [k, n]}}}
    match scales.scheme:
        case Scheme.blockwise:
            return Format(both, {"SCALE_CONFIG": "ScaleConfig"}, pointers=("scale_a", "scale_b"))
        case Scheme.block_scaled:
            keys = both | {"packing": SWIZZLES, "zero_padded": list(SWIZZLES)}
            macros = {"SCALE_CONFIG": "Sm1xxBlkScaledConfig", "SCALE_VECTOR": str(k)}
            return Format(keys, macros, pointers=("scale_a", "scale_b"))
        case Scheme.groups:
            offset = {"offset": a["scale"]} if scales.has_offset else {}
            pointers = ("scale_a", "offset_a" if offset else "0")
            return Format({"quantized": {"a": a | offset}}, {"GROUP_SIZE": str(k)}, pointers=pointers)
        case Scheme.tables:
            elements, groups = "batch * m * k", f"batch * m * cdiv(k, {k})"
            return Format(
                {
                    "quantized": {"a": a},
                    "buffers": {"encoded": f"{elements} // 2", "tables": f"8 * {groups}"},
                },
                {"GROUP_SIZE": str(k), "TABLES": "1"},
                a=("encoded", "k", "m * k"),
                pointers=("tables", "0"),
                prepare=(
                    "ptr a",
                    "ptr encoded",
                    f"i64 {elements}",
                    "ptr scale_a",
                    "ptr tables",
                    f"i64 {groups}",
                ),
            )


def _sparse(kernel: Kernel, compressed: str, metadata: str) -> Entry:
    sparsity = _SPARSITIES[DType(kernel.a.dtype).bits]
    return {"sparse": {"a": sparsity}, "buffers": {"compressed": compressed, "metadata": metadata}}


def _sparse_3x(kernel: Kernel) -> Format:
    """The kernel's source holds these multiples against CUTLASS's."""
    bits = DType(kernel.a.dtype).bits
    chunk = 2 if bits == 32 else 4
    m, k = (1, 256 // bits) if kernel.a.layout == "row" else (128 // bits, chunk)
    metadata_m, metadata_k, in_byte = 64, min(kernel.tile[2], 128), 2 * chunk
    keys = _sparse(
        kernel,
        f"batch * round_up(m, {m}) * round_up(k, {k}) * {bits} // 16",
        f"batch * round_up(m, {metadata_m}) * round_up(k, {metadata_k}) // {in_byte}",
    )
    return Format(
        # The compressor refuses any other k, and has a block for each batch.
        keys
        | {"requires": list(dict.fromkeys([f"k % {chunk} == 0", ONE_AXIS_OF_BATCHES, *grid_limits(kernel)]))},
        {"SPARSE_MULTIPLES": f"{m},{k},{metadata_m},{metadata_k},{in_byte}"},
        a=("compressed", "0", "0"),
        pointers=("metadata", "0"),
        prepare=(
            *(*operand_args(*operand("a")), "ptr compressed", "ptr metadata"),
            *("i32 m", "i32 k", "i32 batch", "ptr stream"),
        ),
    )


def _sparse_2x(kernel: Kernel) -> Format:
    """The metadata comes in blocks of two words for 16 or 32 rows. The kernel takes only whole ones."""
    bits = DType(kernel.a.dtype).bits
    word = 4 if bits <= 8 else 2
    metadata = f"round_up(m, {64 // word}) * cdiv(k, {512 // bits}) * {2 * word}"
    return Format(
        _sparse(kernel, f"cdiv(m * k * {bits}, 16)", metadata),
        prepare=("ptr a", "i64 ld_a", "ptr compressed", "ptr metadata", "i32 m", "i32 k", "ptr stream"),
    )
