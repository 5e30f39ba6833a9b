"""An instance for each of a Triton kernel's configurations."""

import gc
import math
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

import muster
from muster.binaries import limits, read_metadata
from muster.errors import unknown
from muster.model.signature import COUNTS, SCALARS, variables_of
from muster.model.steps import KernelStep
from muster_triton.parameters import bind

#: Each option's letter in an instance's name, and the value at which the name leaves it out.
_OPTIONS = {"num_warps": ("w", None), "num_stages": ("s", None), "num_ctas": ("c", 1)}


class _Kernel(Struct):
    """A `triton.jit` function, and what its decorators add."""

    function: Any
    configs: Sequence[Any]
    heuristics: dict[str, Callable[[dict[str, Any]], Any]]


class Step(Struct, frozen=True):
    """A kernel, and how it is launched."""

    source: _Kernel
    grid: str | Sequence[str | int]
    args: Mapping[str, Any]
    divisible: Collection[str]


def step(
    kernel: Any,
    *,
    grid: str | Sequence[str | int],
    args: Mapping[str, Any] | None = None,
    divisible: Collection[str] = (),
) -> Step:
    """Another kernel of the same instance, for `define`'s `prepare` or `then`."""
    if not find_spec("triton"):
        raise muster.Unavailable("Triton is not installed; install Muster's `triton` extra")
    source = _unwrapped(kernel)
    divisible = [divisible] if isinstance(divisible, str) else divisible
    for name in sorted(set(divisible).difference(source.function.arg_names)):
        raise muster.MusterError("divisible: " + unknown("parameter", name, source.function.arg_names))
    return Step(source, grid, args or {}, divisible)


def define(
    kernel: Any,
    *,
    grid: str | Sequence[str | int],
    args: Mapping[str, Any] | None = None,
    divisible: Collection[str] = (),
    configs: Sequence[Any] | None = None,
    then: Sequence[Step | Mapping[str, Any]] = (),
    **keys: Any,
) -> list[muster.Instance]:
    """Compile each configuration of a kernel, for `muster.build` or `Manifest.add`.

    `args` gives parameters an expression or a constant, `divisible` names the integer ones to compile as
    multiples of 16, `configs` replaces the autotuner's, and `then` lists the steps that follow the kernel.
    `keys` are a pack's, `target` among them.
    """
    main = step(kernel, grid=grid, args=args, divisible=divisible)
    source = main.source
    for key in sorted(keys.keys() & {"launch", "matrix", "exclude"}):
        raise muster.MusterError(f"`{key}` cannot be given: the kernel and its configurations decide it")
    prefix = keys.pop("name", source.function.__name__)
    named = {
        _name(prefix, keys.get("target"), config): config
        for config in (source.configs if configs is None else configs)
    }

    def define_one(name: str) -> muster.Instance | str:
        try:
            return _instance(main, named[name], then, {**keys, "name": name})
        except muster.MusterError as error:
            if name not in str(error):
                error.args = (f"{name}: {error}",)
            raise

    # On Python 3.11, `ast.parse` fails if a collection lets another thread parse in the middle of it.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            results = list(pool.map(define_one, named))
    finally:
        if was_collecting:
            gc.enable()
    reasons = [result for result in results if isinstance(result, str)]
    if len(reasons) == len(results):
        raise muster.MusterError("\n".join([f"{prefix} has no configuration that can run", *reasons]))
    for reason in reasons:
        warnings.warn(reason, stacklevel=2)
    return [replace(result, pack=prefix) for result in results if not isinstance(result, str)]


def _unwrapped(kernel: Any) -> _Kernel:
    from triton import Config
    from triton.runtime import Autotuner, Heuristics, JITFunction

    source = _Kernel(kernel, [Config({})], {})
    while isinstance(source.function, Autotuner | Heuristics):
        if isinstance(source.function, Autotuner):
            source.configs = source.function.configs
        else:
            source.heuristics |= source.function.values
        source.function = source.function.fn
    if not isinstance(source.function, JITFunction):
        raise muster.MusterError(
            f"expected a `triton.jit` function, without TRITON_INTERPRET, not {kernel!r}"
        )
    return source


def _name(prefix: str, target: object, config: Any) -> str:
    words = [prefix, str(target)]
    for key, value in config.all_kwargs().items():
        letter, usual = _OPTIONS.get(key, (key, None))
        if value != usual:
            words.append(f"{letter}{value}")
    return "_".join(words)


def _values(source: _Kernel, config: Any, args: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters and options by name. `args` has the last word, so that it can settle a heuristic."""
    for name in sorted(args.keys() & config.kwargs.keys()):
        raise muster.MusterError(f"both `args` and the configuration set {name}")
    values: dict[str, Any] = config.all_kwargs() | dict(args)
    constants = {p.name for p in source.function.params if p.is_constexpr}
    for name, heuristic in source.heuristics.items():
        if name not in args:
            known = {key: v for key, v in values.items() if key in constants or not isinstance(v, str)}
            try:
                values[name] = heuristic(known)
            except KeyError as missing:
                raise muster.MusterError(
                    f"the heuristic for {name} reads {missing}, which is known only at launch; "
                    f"give {name} a value in `args`, and say in `requires` when that value holds"
                ) from None
    return values


def _inherited(other: Step, values: Mapping[str, Any]) -> dict[str, Any]:
    """Another step's values. A constant that it leaves open is the main kernel's of the same name."""
    function, (config, *more) = other.source.function, other.source.configs
    if more or config.pre_hook:
        raise muster.MusterError(
            f"{function.__name__} is a step, so it needs one configuration, without a `pre_hook`; "
            "pass the kernel's `fn`, and give its constants in `args`"
        )
    settled = {*config.kwargs, *other.source.heuristics}
    unset = {p.name for p in function.params if p.is_constexpr and not p.has_default} - settled
    return _values(
        other.source, config, {name: values[name] for name in unset & values.keys()} | {**other.args}
    )


def _outline(item: Any) -> Any:
    return {"module": "none", "symbol": "none", "grid": item.grid} if isinstance(item, Step) else item


def _instance(main: Step, config: Any, then: Sequence[Any], keys: dict[str, Any]) -> muster.Instance | str:
    """The instance, or why it is left out."""
    from muster_triton.compiling import compile_kernel

    if config.pre_hook and "zeroed" not in keys:
        raise muster.MusterError("a pack cannot run a `pre_hook`; if it only clears out, pass zeroed=['out']")
    values = _values(main.source, config, main.args)
    defaults = {p.name: p.default for p in main.source.function.params if p.is_constexpr and p.has_default}
    numbers = {
        key: value
        for key, value in (defaults | values).items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    keys = {"stages": values.get("num_stages"), **keys, "let": numbers | dict(keys.get("let") or {})}
    steps: dict[str, list[Any]] = {"launch": [main, *then]}
    if isinstance(keys.get("prepare"), list | tuple):
        steps["prepare"] = list(keys["prepare"])
    # The contract comes first, because it gives the pointers their types.
    contract = muster.define(**keys | {key: list(map(_outline, items)) for key, items in steps.items()})
    requires = list(contract.requires)
    for name in sorted(numbers.keys() & variables_of(contract.signature)):
        del keys["let"][name]
        if name in (*COUNTS, *SCALARS, "groups", "top_k"):  # If it is compiled in, it restricts the problem.
            requires.append(f"{name} == {numbers[name]}")
    align, workspace, target = dict(contract.align), contract.workspace, contract.target
    for key, items in steps.items():
        for position, (item, outline) in enumerate(zip(items, getattr(contract, key), strict=True)):
            if not isinstance(item, Step):
                continue
            function, own = item.source.function, values if item is main else _inherited(item, values)
            binding = bind(function.params, own, item.divisible, contract)
            options = {name: value for name, value in own.items() if name not in function.arg_names}
            path, compiled = compile_kernel(function, binding, options, contract.target)
            if compiled.shared > (room := limits.max_shared(contract.target) or compiled.shared):
                return (
                    f"{contract.name} is left out, as Triton's autotuner would leave it: it needs "
                    f"{compiled.shared:,} bytes of shared memory, and {contract.target} has {room:,}"
                )
            assert isinstance(outline, KernelStep)
            x, y, z = outline.grid
            x, scratch = x if compiled.num_ctas == 1 else f"({x}) * {compiled.num_ctas}", "0"
            if size := getattr(compiled, "global_scratch_size", 0):  # For the kernel's tensor descriptors.
                start = f"round_up({workspace}, {compiled.global_scratch_align})"
                workspace, scratch = f"{start} + ({x}) * ({y}) * ({z}) * {size}", f"workspace + {start}"
                align["workspace"] = max(align["workspace"], compiled.global_scratch_align)
            items[position] = {
                "module": path,
                "symbol": compiled.name,
                "grid": [x, y, z],
                "block": compiled.num_warps * compiled.warp_size,
                "shared": compiled.shared,
                "cluster": compiled.num_ctas if compiled.num_ctas > 1 else None,
                "cooperative": compiled.launch_cooperative_grid,
                # Triton appends pointers to scratch memory, for the kernel and for its profiler.
                "args": [*binding.args, f"ptr {scratch}", "ptr 0"],
            }
            requires += binding.requires
            target = read_metadata(path).target
    settled: dict[str, Any] = {"target": target, "requires": requires, "align": align, "workspace": workspace}
    return muster.define(**keys | settled | steps)
