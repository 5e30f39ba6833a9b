"""What a call through `muster.Caller` costs the CPU, on PyTorch's tensors. It needs an NVIDIA GPU.

    python benchmarks/dispatch.py [--pack FILE | --plugin NAME] [--name GLOB]

Every call gets other tensors than the one before. Calls are timed in bursts that the driver's queue holds
whole, and the median burst counts. "call" is all of it; "launch" is the same steps already bound to their
pointers, which is the driver's and the library's share; "export" is `__dlpack__()` on the same tensors.
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import torch

import muster
from muster.builds.building import build_all
from muster.launch.launching import Launcher
from muster.model.problems import nominal_values

EXAMPLE = Path(__file__).parents[1] / "examples" / "pytorch" / "pack.yaml"
SIZES = {"m": 64, "n": 64, "k": 64}
BURST, BURSTS = 64, 50


def microseconds(functions):
    samples = []
    for _ in range(BURSTS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for function in functions:
            function()
        samples.append((time.perf_counter() - start) / len(functions) * 1e6)
    return statistics.median(samples)


def tensor(signature, name):
    own = signature.computation.by_name[name]
    operand, shape = own.operand, [SIZES[axis] for axis in signature.computation.indices(own)]
    shape = {"per_row": shape[:1], "per_col": shape[1:], "scalar": [1]}.get(operand.layout, shape)
    result = torch.zeros(shape, device="cuda").to(getattr(torch, operand.dtype.array_name))
    return result.mT.contiguous().mT if operand.layout == "col" else result


def bound(manifest, instance, tensors, split_k):
    (device,) = manifest.devices.running(instance)[:1]
    context = manifest.devices.backend_for(instance.target).open(device)
    room = torch.zeros(64 << 20, dtype=torch.uint8, device="cuda")
    launcher = Launcher(build_all([instance], manifest.devices)[0], context, lambda _: room.data_ptr())
    values = nominal_values(instance.computation, SIZES | {"split_k": split_k}, device.sm_count)
    values |= {name: each.data_ptr() for name, each in zip(instance.signature.operands, tensors, strict=True)}
    run = launcher.launching(values | {"workspace": room.data_ptr()})
    run.room = room
    return run


def export(tensors):
    for each in tensors:
        each.__dlpack__()


def measure(manifest, instance):
    signature, split_k = instance.signature, 1 if instance.split == "none" else 2
    sets = [[tensor(signature, name) for name in signature.operands] for _ in range(BURST)]
    if instance.alias:
        sets = [[*each[:-1], each[list(signature.operands).index(instance.alias)]] for each in sets]
    caller = muster.Caller(instance, split_k=split_k)
    call = microseconds([partial(caller, *each[:-1], out=each[-1]) for each in sets])
    launch = microseconds([bound(manifest, instance, sets[0], split_k)] * BURST)
    exported = microseconds([partial(export, each) for each in sets])
    steps = sum(not hasattr(step, "callee") for step in instance.all_steps())
    times = " ".join(f"{each:6.1f}" for each in (call, launch, call - launch, exported))
    print(f"{times} {len(sets[0]):7} {steps:5}  {instance.name}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pack", action="append", default=[])
    parser.add_argument("--plugin", action="append", default=[])
    parser.add_argument("--name", action="append", default=[])
    options = parser.parse_args()
    manifest = muster.Manifest.load(options.pack or [EXAMPLE] * (not options.plugin), options.plugin)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; microseconds a call")
    print("  call launch   rest export tensors steps  instance")
    for instance in manifest.select(name=options.name):
        try:
            if manifest.devices.running(instance)[0].backend == "cuda":
                measure(manifest, instance)
        except muster.Unavailable:
            continue
        except muster.Unsupported as reason:
            print(f"not measured: {reason}")


if __name__ == "__main__":
    main()
