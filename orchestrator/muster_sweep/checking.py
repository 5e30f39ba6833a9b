"""`check`: a sweep of one Python function, as an assertion."""

import atexit
import hashlib
import inspect
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from muster import DType, Instance, LoadError, Manifest, MusterError, Operation
from muster.errors import unknown
from muster.files.fields import described, several
from muster.model.steps import ARRAY_LIBRARIES, PICKLE
from muster.packs import reader
from muster.packs.details import read_quantizations
from muster.packs.instances import KEYS
from muster.packs.records import pack_entry
from muster.packs.values import Context, read_operand
from muster_sweep.functions.assignment import listed
from muster_sweep.functions.libraries import library_class
from muster_sweep.functions.loading import Functions
from muster_sweep.functions.parameters import arguments_of
from muster_sweep.functions.pickling import Refusals, pickled
from muster_sweep.functions.places import Place
from muster_sweep.functions.storage import store_files
from muster_sweep.reporting import text
from muster_sweep.store.folders import SWEEP_FILE
from muster_sweep.store.results import Result, Run
from muster_sweep.sweeping import sweep, sweep_with
from muster_sweep.workers.in_process import WarmWorker

_REASONS_SHOWN = 5
_SWEEP_KEYS = [p.name for p in inspect.signature(sweep).parameters.values() if p.kind is p.KEYWORD_ONLY]
#: A check is of one instance, whose one step is the function, on this host. It is never resumed, since an
#: earlier run's passes may be those of other code.
_KEYS = [
    key
    for key in (*KEYS, *_SWEEP_KEYS)
    if key not in ("launch", "matrix", "exclude", "hosts", "shard", "workers", "resume")
]


def check(
    function: Callable[..., Any],
    /,
    *,
    arrays: str,
    contiguous: bool = False,
    batched: bool = False,
    refusals: Iterable[type[BaseException]] | type[BaseException] = (),
    **keys: Any,
) -> Result:
    """Check a function on a library's arrays against a contract. `keys` are a pack's keys, or `sweep`'s.

    Raises AssertionError if it fails or nothing was checked, and MusterError if the arguments are wrong.
    """
    __tracebackhide__ = True
    if Functions.have_begun:
        raise MusterError(
            "`check` was called while an executor imported the function's module; "
            'put the call in a test, or under `if __name__ == "__main__":`'
        )
    if not callable(function):
        raise MusterError(f"`check` takes a function, not {described(function)}")
    if arrays not in ARRAY_LIBRARIES:
        raise MusterError(unknown("array library", arrays, ARRAY_LIBRARIES))
    for key in keys.keys() - set(_KEYS):
        raise MusterError(unknown("keyword", key, [*_KEYS, "contiguous", "batched", "refusals"]))
    options = {key: keys.pop(key) for key in _SWEEP_KEYS if key in keys}
    manifest = Manifest()
    if "target" not in keys:
        keys["target"] = _target(manifest, arrays)
    step = {"arrays": arrays, "contiguous": contiguous, "batched": batched}
    described_with = partial(_instance, manifest, function, _exceptions(refusals), step, keys)
    instance, run, patches = _sweep(manifest, described_with, options)
    if run.exit_status:
        raise AssertionError(text.as_text(run) + _inputs_by_order(function, instance) + _state_sent(patches))
    for line in (*text.cases_not_run(run)[:_REASONS_SHOWN], *run.notes):
        print(f"{run.instances[0].name}: {line}", file=sys.stderr)
    for line in text.remarks(run):
        print(line, file=sys.stderr)
    return run.instances[0]


def _sweep(
    manifest: Manifest, described_with: Callable[[set[Place]], Instance], options: dict[str, Any]
) -> tuple[Instance, Run, set[Place]]:
    """Some patches look like state until the function has made its own. Then the sweep starts again."""
    worker, patches = _worker(os.getpid()), set[Place]()
    options |= {key: list(several(options[key])) for key in options.keys() & {"problems", "suites"}}
    while True:
        manifest.add(instance := described_with(patches))
        run = sweep_with(worker, manifest, workers=1, **options)
        if not (missed := worker.take_missed(instance) - patches):
            return instance, run, patches
        patches |= missed
        if run.exit_status:
            print(f"That run is discarded: it lacked its caller's {listed(missed)}.", file=sys.stderr)
        (run.folder / SWEEP_FILE).unlink()
        manifest, options = Manifest(), options | {"run": run.folder}


@cache
def _worker(process: int) -> WarmWorker:
    """A forked child cannot share its parent's executors."""
    worker = WarmWorker()
    atexit.register(lambda: worker.close() if os.getpid() == process else None)
    return worker


def _exceptions(given: Any) -> Refusals:
    refusals = (given,) if isinstance(given, type) else tuple(several(given))
    for refusal in refusals:
        if not (isinstance(refusal, type) and issubclass(refusal, BaseException)):
            raise MusterError(f"`refusals` takes exception types, such as ValueError, not {refusal!r}")
    return refusals


def _target(manifest: Manifest, arrays: str) -> str:
    """That of the first device that the library uses."""
    if not library_class(arrays).uses_gpu():
        return "host"
    devices = manifest.devices
    for backend in filter(None, map(devices.backends.get, ("cuda", "hip"))):
        for device in devices.of(backend):
            return device.target
    reasons = "; ".join(devices.unavailable.values())
    raise MusterError(f"{arrays} uses a GPU here, but Muster finds none: {reasons}")


def _accumulator(keys: dict[str, Any]) -> DType:
    try:
        dtypes = [read_operand(keys[name]).dtype for name in "ab" if keys.get(name)]
        for _, own in read_quantizations(keys.get("quantized") or {}, Context(())):
            dtypes += [matrix.dtype for matrix in own.matrices.values()]
    except MusterError:
        return DType.f32  # Reading the instance names the key.
    if dtypes and all(dtype.number.is_integer for dtype in dtypes):
        return DType.i32
    return max([DType.f32, *dtypes], key=lambda dtype: (dtype.parts, dtype.bits))


def _instance(
    manifest: Manifest,
    function: Callable[..., Any],
    refusals: Refusals,
    step: dict[str, Any],
    keys: dict[str, Any],
    patches: set[Place],
) -> Instance:
    """The instance, which is also stored as a pack beside its function, for `muster repro`."""
    name = re.sub(r"[^\w.]", "", getattr(getattr(function, "func", function), "__name__", "")) or "function"
    keys = {"name": name, "op": "gemm", "acc": str(_accumulator(keys))} | keys
    operations: dict[str, Operation] = manifest.plugins.operations

    def read(steps: list[dict[str, Any]]) -> Instance:
        return reader.read_keys(keys | {"prepare": steps[:-1], "launch": steps[-1:]}, operations)[0]

    # An entry of `prepare` may be a function too, which takes the same kind of arrays.
    prepare = keys.get("prepare") or []
    given = [*(prepare if isinstance(prepare, list | tuple) else [prepare]), function]
    functions = {index: own for index, own in enumerate(given) if callable(own)}
    steps: list[Any] = [
        {"function": f"function{index or ''}{PICKLE}", **step} if index in functions else own
        for index, own in enumerate(given)
    ]
    draft, files = read(steps), {}
    for index, own in functions.items():
        steps[index]["uses"] = _uses(own, draft)
        files[steps[index]["function"]] = _pickled(own, refusals, patches, name)
    instance = read(steps)
    document = {"muster": reader.VERSION, "name": "check", "instances": [pack_entry(instance)]}
    pack = json.dumps(document, indent=1).encode()
    digest = hashlib.sha256(b"".join([pack, *files.values()])).hexdigest()[:12]
    file = store_files(digest, files | {"pack.json": pack}) / "pack.json"
    for index in functions:
        steps[index]["function"] = str(file.with_name(steps[index]["function"]))
    stored = (replace(own, folder="") if i in functions else own for i, own in enumerate(read(steps).steps))
    # An executor tells instances apart by their packs and names.
    return replace(instance.with_steps(stored), pack=f"check-{digest[:6]}", file=str(file))


def _uses(function: Callable[..., Any], instance: Instance) -> list[str]:
    try:
        variables = arguments_of(function, instance).variables
    except LoadError as error:
        raise MusterError(error) from None
    return [name for name in variables if not name.startswith(("ld_", "stride_"))]


def _inputs_by_order(function: Callable[..., Any], instance: Instance) -> str:
    """A line for a failure, since a bias or a scale that reached the wrong parameter looks like a fault."""
    arguments = arguments_of(function, instance)
    try:
        bound = inspect.signature(function).bind(*arguments.positional, **arguments.keywords).arguments
    except (TypeError, ValueError):  # Native functions often have no signature.
        return ""
    given = {name: own for name, own in bound.items() if isinstance(own, str) and own != name}
    if set(given.values()) <= {"a", "b"}:
        return ""
    pairs = ", ".join(f"{name}={variable}" for name, variable in given.items())
    return f"\nThese parameters got their inputs by order, not by name: {pairs}"


def _state_sent(patches: set[Place]) -> str:
    """A line for a failure, since a number that is valid only in the caller looks like a patch."""
    if not patches:
        return ""
    return (
        f"\nIt ran with its caller's {listed(patches)}, since an executor makes other values. "
        "If that is a handle for the caller alone, keep it in a ctypes.c_void_p, which is never sent."
    )


def _pickled(function: Callable[..., Any], refusals: Refusals, patches: set[Place], name: str) -> bytes:
    try:
        return pickled(function, refusals, patches)
    except Exception as error:
        raise MusterError(
            f"{name} cannot be sent to an executor: {error}. Define it, or the object that it uses, "
            "at the top level of a module that can be imported."
        ) from error
