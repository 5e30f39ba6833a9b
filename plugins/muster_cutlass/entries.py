"""A kernel's entry in a pack: its contract, and the library step that calls it."""

from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import Any

from muster import DType
from muster_cutlass import settings
from muster_cutlass.kernel import Kernel, Tensor

Entry = dict[str, Any]

#: The dtypes of the partitions, which are also those of the sum, and of the output.
REDUCTIONS = (
    ("f16", "f16"),
    ("f32", "f16"),
    ("f32", "bf16"),
    ("f32", "f32"),
    ("f64", "f64"),
    ("cf32", "cf32"),
)
#: The values of cutlass::gemm::GemmUniversalMode.
SERIAL, PARALLEL, BATCHED = "0", "1", "2"
ABSENT = ("0", "0", "0")

#: A grid has at most this many blocks along y and z.
ONE_AXIS_OF_BATCHES = "batch <= 65535"
#: The same, in whole clusters of any size.
_MOST_TILES = 65520
_PLAIN_SCHEDULES = {"warpspecialized", "unspecialized", "cpasync"}
_FLIPPED = {"row": "col", "col": "row"}
_FP8 = ("e4m3", "e5m2")
#: The dtypes that kernels/types.h lacks.
_MORE_TYPES = ("u8", "u4", "cf64")


@cache
def _common(source: str) -> Entry:
    """What all of a source's libraries have. The wheel's version stands for its headers in an id."""
    tree = settings.tree()
    macros = ({} if tree.is_checkout else {"WHEEL": version("nvidia-cutlass")}) | {"NDEBUG": "1"}
    has_links = not tree.is_checkout and source.startswith(("2x/", "3x/"))
    includes = {} if has_links else {"includes": list(map(str, tree.includes))}
    return {"source": source, "defines": macros, **includes}


def operand(name: str) -> tuple[str, str, str]:
    return name, f"ld_{name}", f"stride_{name}"


def operand_args(pointer: str, ld: str, stride: str) -> list[str]:
    return [f"ptr {pointer}", f"i64 {ld}", f"i64 {stride}"]


def scalar_args(compute: str, alpha: str, beta: str) -> list[str]:
    kind = "f32" if compute == "f16" else compute
    return [f"{kind} {alpha}", f"{kind} {beta}"]


def step(source: str, macros: dict[str, Any], args: list[str]) -> Entry:
    library = _common(source) | {"defines": _common(source)["defines"] | macros}
    return {"library": library, "symbol": "cutlass_run", "supports": "cutlass_supports", "args": args}


def gemm_step(kernel: Kernel, is_swapped: bool = False, **given: Any) -> Entry:
    """The step that calls a kernel. `given` replaces the expressions of its parameters."""
    has_c = kernel.c.dtype != "none"
    call: dict[str, Any] = {
        "a": operand("a"),
        "b": operand("b"),
        "c": operand("d0") if has_c else ABSENT,
        "d": operand("out"),
        "aux": ABSENT,
        "m": "m",
        "n": "n",
        "k": "k",
        "count": "batch",
        "alpha": "alpha",
        "beta": "beta" if has_c else "0",
        "workspace": "0",
        "mode": f"{BATCHED} if batch > 1 else {SERIAL}",
        "sm_count": "sm_count",
        "splits": "1",
        "swizzle": "1",
        "raster": "0",
        "overlap": "0",
        **({"workspace": "workspace", "splits": "split_k"} if "STREAM_K" in kernel.macros else {}),
        **given,
    }
    if is_swapped:
        call |= {"a": call["b"], "b": call["a"], "m": call["n"], "n": call["m"]}
    args = [argument for name in "abcd" for argument in operand_args(*call[name])]
    args += [f"i32 {call[name]}" for name in ("m", "n", "k", "count")]
    args += [
        *scalar_args(kernel.compute, call["alpha"], call["beta"]),
        f"ptr {call['workspace']}",
        "ptr stream",
    ]
    macros: dict[str, Any] = {"NAME": kernel.name, "ACC_TYPE": kernel.acc, "COMPUTE_TYPE": kernel.compute}
    macros |= {"TILE": ",".join(map(str, kernel.tile)), "STAGES": kernel.stages}
    for letter, tensor in (("A", kernel.a), ("B", kernel.b), ("D", kernel.d)):
        macros |= {f"{letter}_TYPE": tensor.dtype, f"{letter}_LAYOUT": tensor.layout}
        macros[f"{letter}_ALIGN"] = tensor.align
    if kernel.interface == "2x":
        args.append(f"i32 {call['mode']}")
    else:
        macros |= {"C_TYPE": kernel.c.dtype, "C_ALIGN": kernel.c.align}
        args += operand_args(*call["aux"])
        args += [f"i32 {call[name]}" for name in ("sm_count", "splits", "swizzle", "raster", "overlap")]
    has_more_types = not {kernel.a.dtype, kernel.b.dtype}.isdisjoint(_MORE_TYPES)
    source = "2x/more_types_2x.cu" if has_more_types else f"{kernel.interface}/gemm_{kernel.interface}.cu"
    made = step(source, macros | kernel.macros, args)
    return made if call["workspace"] == "0" else made | {"workspace_size": "cutlass_workspace_size"}


def alignment(tensor: Tensor) -> int:
    return max(tensor.align * DType(tensor.dtype).bits // 8, 1)


def contract(kernel: Kernel, is_swapped: bool = False) -> Entry:
    """What a kernel computes. Swapping a with b and m with n transposes the whole product."""

    def written(tensor: Tensor, dtype: str = "") -> str:
        return f"{dtype or tensor.dtype}:{_FLIPPED[tensor.layout] if is_swapped else tensor.layout}"

    a, b = (kernel.b, kernel.a) if is_swapped else (kernel.a, kernel.b)
    inputs = "tf32" if kernel.is_tf32 and kernel.acc == "f32" else ""
    ds = [] if kernel.c.dtype == "none" else [kernel.c]
    m, n, k = kernel.tile
    tensors = {"a": a, "b": b, "out": kernel.d} | ({"ds": kernel.c} if ds else {})
    return {
        "name": kernel.name,
        "op": "gemm",
        "target": kernel.target,
        "a": written(a, inputs),
        "b": written(b, inputs),
        "ds": [written(d) for d in ds],
        "out": written(kernel.d),
        "acc": kernel.acc,
        "epilogue": "linear_combination" if ds else "alpha * acc",
        "scalars": kernel.compute,
        # A 2.x kernel computes the transposed product.
        "tile": [n, m, k] if is_swapped != (kernel.interface == "2x") else [m, n, k],
        **({"stages": kernel.stages} if kernel.stages else {}),
        "align": {name: alignment(tensor) for name, tensor in tensors.items()},
        **({"split": "workspace"} if "STREAM_K" in kernel.macros else {}),
        "numerics": _numerics(kernel),
        **({"requires": limits} if (limits := grid_limits(kernel, is_swapped)) else {}),
    }


def grid_limits(kernel: Kernel, is_swapped: bool = False) -> list[str]:
    """A Hopper kernel that is not persistent has a block for each tile and batch, and accepts too many."""
    schedule = set(kernel.name.split("_"))
    is_persistent = schedule & {"cooperative", "pingpong"} or not schedule & _PLAIN_SCHEDULES
    if kernel.interface != "3x" or not kernel.target.endswith("_90a") or is_persistent:
        return []
    # Only 16-bit operands can be transposed in shared memory, so other kernels swap a row-major pair.
    is_swapped ^= kernel.a.layout == kernel.b.layout == "row" and DType(kernel.b.dtype).bits != 16
    return [ONE_AXIS_OF_BATCHES, f"{'m' if is_swapped else 'n'} <= {_MOST_TILES} * {kernel.tile[1]}"]


def _numerics(kernel: Kernel) -> Entry:
    numerics: Entry = {"epilogue_dtype": kernel.compute}
    is_before_blackwell = settings.number(kernel.target.partition("_")[2]) < 100
    if kernel.operand_dtype:
        numerics["operand_dtype"] = kernel.operand_dtype
    is_fp8 = (kernel.operand_dtype or kernel.a.dtype) in _FP8 and kernel.b.dtype in _FP8
    if is_fp8 and kernel.acc == "f32" and is_before_blackwell:
        numerics["acc_bits"] = 13  # The fp8 tensor cores of Ada and Hopper keep no more.
    if kernel.macros.get("MATH", "").endswith("FastF32"):
        numerics["acc_bits"] = 21  # Each input is two truncated tf32 parts, and the least product is dropped.
    if "Gaussian" in kernel.macros.get("MATH", ""):
        numerics["acc_bits"] = 51  # Its three products are of sums of parts, and add up to twice as much.
    if kernel.d.dtype in (*_FP8, "i8", "u8", "i4", "u4"):
        numerics["overflow"] = "saturate"
    return numerics


def gemm(kernel: Kernel, is_swapped: bool = False, **given: Any) -> Entry:
    return contract(kernel, is_swapped) | {"launch": [gemm_step(kernel, is_swapped, **given)]}


def unchecked(kernel: Kernel) -> Entry:
    """An entry that can be queried, and whose `requires` says why it supports no problem."""
    left_out = ("numerics", "align", "scalars", "requires")
    return {key: value for key, value in contract(kernel).items() if key not in left_out} | {
        "op": "unchecked_gemm",
        "let": {kernel.obstacle: 1},
        "requires": f"not {kernel.obstacle}",
        "launch": {"library": {"source": "2x/unchecked.cu"}, "symbol": "cutlass_run"},
    }


def reduce_step(partial: str, out: str, **given: Any) -> Entry:
    """The step that sums k partitions of m rows. `given` replaces the expressions of its parameters."""
    call = {"a": operand("a"), "c": operand("d0"), "m": "m", "n": "n", "k": "k"}
    call |= {"alpha": "alpha", "beta": "beta", **given}
    return step(
        "2x/reduce.cu",
        {"A_TYPE": partial, "ACC_TYPE": partial, "COMPUTE_TYPE": partial, "D_TYPE": out},
        [
            *(*operand_args(*call["a"]), *operand_args(*call["c"])[:2], "ptr out", "i64 ld_out"),
            *(f"i32 {call[name]}" for name in "mnk"),
            *(*scalar_args(partial, str(call["alpha"]), str(call["beta"])), "ptr 0", "ptr stream"),
        ],
    )


def reduction_vector(partial: str) -> int:
    """The elements that a thread of a reduction takes at once."""
    return 128 // DType(partial).bits


def reductions() -> Iterator[Entry]:
    for partial, out in REDUCTIONS:
        out_align = alignment(Tensor(out, "row", reduction_vector(partial)))
        yield {
            "name": f"reduce_add_linear_combination_{partial}_{partial}_{out}",
            "op": "reduce",
            "target": "compute_50",
            "a": f"{partial}:row",
            "ds": [f"{out}:row"],
            "out": f"{out}:row",
            "acc": partial,
            "epilogue": "linear_combination",
            "scalars": partial,
            "tile": [4, 32 * reduction_vector(partial)],
            "align": {"a": 16, "ds": out_align, "out": out_align},
            "numerics": {"epilogue_dtype": partial},
            "launch": [reduce_step(partial, out)],
        }
