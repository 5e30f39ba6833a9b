"""The usual ways of testing a GEMM, applied to one of the specimens in tests/end_to_end/faults.

    python benchmarks/recipes.py PACK NAME RECIPE

Buffers are packed and plainly allocated, and the output starts as zeros. To be generous, alpha is 2, beta 1
and split_k 2 wherever the kernel takes them, and the reference is rounded and clamped as the contract says.
The exit status is 0 if the instance passes, or cannot run the recipe's sizes.
"""

import math
import sys

import numpy as np

import muster
from muster.builds import building
from muster.launch.launching import Launcher
from muster.model import epilogues
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from muster_sweep.checks import values

FAILED = 3
ROUND_SIZES = [(128, 128, 128), (256, 256, 256), (256, 128, 512)]
PROFILER_SIZE = {"host": 256, "sm_90": 1024}
#: Slack around each buffer, as an allocator's pool leaves.
SLACK = 1 << 21

ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "gelu_tanh": lambda x: x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
}


def stored(instance: muster.Instance, dtype: muster.DType, x: values.Array) -> values.Array:
    if dtype.number.is_integer:
        saturates = instance.numerics.overflow == "saturate"
        x = np.rint(np.clip(x, dtype.number.min, dtype.number.max) if saturates else x).astype(np.int64)
    return values.to_bits(dtype, x)


def run(instance: muster.Instance, context: muster.Context, sizes: dict[str, int], recipe: str) -> bool:
    rng, signature = np.random.default_rng(0), instance.signature
    m, n, k = (sizes[name] for name in "mnk")
    given = {
        name: value
        for name, value in {"alpha": 2, "split_k": 2}.items()
        if name in runtime_parameters(instance)
    }
    variables = nominal_values(signature.computation, sizes | given, sizes["sm_count"])
    d_rows = m if any(d.layout == "row" for d in signature.ds) else 1
    shapes = {"a": (m, k), "b": (n, k), "d0": (d_rows, n), "out": (m, n)}

    def allocate(size: int) -> int:
        size = -(-size // SLACK) * SLACK + 2 * SLACK
        context.commit(address := context.reserve(size), size)
        context.write(address, bytes(size))
        return address + SLACK

    data = {}
    for name, operand in signature.operands.items():
        is_whole = recipe == "profiler" or operand.dtype.number.is_integer
        drawn = rng.integers(-3, 4, shapes[name]) if is_whole else rng.standard_normal(shapes[name])
        bits = stored(instance, operand.dtype, drawn * (name != "out"))
        data[name] = values.from_bits(operand.dtype, bits)
        variables[name] = allocate(bits.nbytes)
        context.write(variables[name], bits.tobytes())
    variables["out"] = variables[instance.alias or "out"]
    launcher = Launcher(instance, context, lambda _: 0)
    variables["workspace"] = allocate(launcher.workspace_size(variables))
    launcher.launching(variables)()

    dtype = signature.out.dtype
    actual = values.from_bits(
        dtype, values.from_bytes(dtype, context.read(variables["out"], m * n * dtype.bits // 8))
    )
    alpha = variables["alpha"] if "alpha" in epilogues.variables(signature.epilogue) else 1
    activation = ACTIVATIONS.get(signature.epilogue.partition("(")[0], lambda x: x)
    product = alpha * data["a"] @ data["b"].T
    exact = (
        product * data["d0"] if signature.epilogue == "acc * d0" else activation(product + data.get("d0", 0))
    ).ravel()
    reference = values.from_bits(dtype, stored(instance, dtype, exact))
    if recipe == "allclose":
        return bool(np.allclose(actual, reference, rtol=1e-2, atol=1e-2))
    error, scale = abs(actual - reference), abs(actual) + abs(reference)
    return bool(((actual == reference) | (error < 0.05 * scale)).all())


def main(pack: str, name: str, recipe: str) -> int:
    manifest = muster.Manifest.load([pack])
    (instance,) = building.build_all([manifest.get(name)], manifest.devices)
    assert isinstance(instance, muster.Instance), instance
    device = manifest.devices.running(instance)[0]
    context = manifest.plugins.backends[device.backend].open(device)
    for size in ROUND_SIZES if recipe == "allclose" else [(PROFILER_SIZE[instance.target],) * 3]:
        try:
            if not run(
                instance, context, dict(zip("mnk", size, strict=True), sm_count=device.sm_count), recipe
            ):
                return FAILED
        except muster.Unsupported:
            continue
        except muster.DeviceFault:
            return FAILED
    return 0


if __name__ == "__main__":
    np.seterr(all="ignore")
    sys.exit(main(*sys.argv[1:]))
