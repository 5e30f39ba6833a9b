"""A plugin with a simulated device. Its kernels are NumPy, and its clock advances by what they say they cost.

TOY_INSTANCES holds the instances as JSON: each one's name, and the constants that `matmul` takes.
"""

import ctypes
import itertools
import json
import os
import time
from functools import partial

import numpy as np

import muster
from muster_host.context import HostContext

L2_SIZE = 64 << 10
#: Too little for the large cases of the sweep that `muster select` gives a winner.
MEMORY = 4 << 20
SM_COUNT = 8
FAULTS = (
    "",
    "drops_a_product",
    "wrong_split",
    "off_stream",
    "dies_when_timed",
    "hangs_when_timed",
    "no_alpha",
    "tail_of_101",
)


class Queue:
    """The device: it runs work at once, unless that is being captured."""

    now = 0.0
    #: The fraction by which each launch slows the device, as heat does.
    throttle = float(os.environ.get("TOY_THROTTLE", 0))
    slowness = 1.0
    is_timing = False
    recording = None
    #: A first launch gets long to start, so only later ones hang.
    hangs = itertools.count()

    @classmethod
    def submit(cls, work):
        work() if cls.recording is None else cls.recording.append(work)


def log(*event):
    if Queue.is_timing and (path := os.environ.get("TOY_LOG")):
        with open(path, "a") as file:  # noqa: PTH123
            print(json.dumps(event), file=file)


class ToyContext(HostContext):
    def read(self, address, size):
        return bytes(size) if os.environ.get("TOY_BROKEN") else super().read(address, size)

    def clear(self, address, size, stream):
        Queue.submit(lambda: (log("clear", address, size), ctypes.memset(address, 0, size)))

    def capture(self, stream, launch):
        Queue.recording = recorded = []
        try:
            launch()
        finally:
            Queue.recording = None
        return lambda: [work() for work in recorded]

    def time(self, stream, launches):
        seconds, Queue.is_timing = [], True
        for launch in launches:
            start = Queue.now
            launch()
            seconds.append(Queue.now - start)
        Queue.is_timing = False
        return seconds


class ToyBackend(muster.Backend):
    name = "toy"

    def owns(self, target):
        return target == "toy"

    def devices(self):
        if reason := os.environ.get("TOY_UNUSABLE"):
            raise muster.Unusable(reason)
        return [muster.Device("toy", 0, "Toy", "toy", SM_COUNT, MEMORY, l2_size=L2_SIZE)]

    def busy(self, device):
        return os.environ.get("TOY_BUSY")

    def open(self, device):
        return ToyContext()


def matrix(address, rows, columns):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (rows, columns))


def matmul(name, a, b, out, m, n, k, alpha, cost, fault, best_split, adds, split_k=1, stream=None):
    """`cost` is in microseconds, at the best split_k. It doubles with each factor of two away from that."""
    fault = FAULTS[fault]

    def work():
        left, right, result = matrix(a, m, k), matrix(b, n, k), matrix(out, m, n)
        if Queue.is_timing:
            log("launch", name, a, b, out, float(left.mean()), float(left.std()), bool(result.any()))
        if Queue.is_timing and fault == "dies_when_timed":
            os.abort()
        if Queue.is_timing and fault == "hangs_when_timed" and next(Queue.hangs):
            time.sleep(15)
        depth = k - ((fault == "drops_a_product" and m == 16) or (fault == "wrong_split" and split_k == 4))
        depth -= k % split_k if fault == "tail_of_101" and split_k == 101 else 0
        product = (1 if fault == "no_alpha" else alpha) * (left[:, :depth] @ right[:, :depth].T)
        result[:] = result + product if adds else product
        Queue.slowness *= 1 + Queue.throttle
        Queue.now += cost * 1e-6 * max(split_k / best_split, best_split / split_k) * Queue.slowness

    work() if fault == "off_stream" else Queue.submit(work)


def define(name, cost=500, fault="", best_split=None, has_stream=True, adds=False, **keys):
    let = {"cost": cost, "fault": FAULTS.index(fault), "best_split": best_split or 1, "adds": int(adds)}
    uses = (
        ["a", "b", "out", "m", "n", "k", "alpha", *let]
        + ["split_k"] * bool(best_split)
        + ["stream"] * has_stream
    )
    types = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32", "epilogue": "alpha * acc"}
    step = {"call": partial(matmul, name), "uses": uses}
    keys = {"tile": [16, 16, 4], "zeroed": ["out"] * adds} | keys
    return muster.define(name=name, op="gemm", target="toy", let=let, launch=[step], **types, **keys)


@muster.hookimpl
def muster_backends():
    return [ToyBackend()]


@muster.hookimpl
def muster_register(manifest):
    for keys in json.loads(os.environ["TOY_INSTANCES"]):
        manifest.add(define(**keys))
