"""The run-time API on DLPack tensors in a simulated device's memory."""

import ctypes
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import amd_rig
from muster.launch.launching import Launcher
from support import callable

ROCM = 10


class Tensor:
    """A view of a copy of `whole` on the device. It exports NumPy's description, with another address."""

    def __init__(self, context, whole, view):
        self._context, self._whole, self._view = context, whole, view(whole)
        self._address = context.reserve(context.page_size)
        context.commit(self._address, context.page_size)
        context.write(self._address, whole.tobytes())

    def __dlpack__(self, stream=None, **keywords):
        capsule = self._view.__dlpack__(**keywords)
        start = callable.capsule_address(capsule, b"dltensor_versioned") + 32
        fields = (ctypes.c_uint64 * 2).from_address(start)
        fields[:] = fields[0] - self._whole.ctypes.data + self._address, ROCM
        return capsule

    def whole(self):
        return np.frombuffer(self._context.read(self._address, self._whole.nbytes), "f4").tolist()


def multiply(context, target, kind, is_captured):
    call, stream = callable.callers(target)[kind], context.create_stream()
    a = Tensor(context, np.arange(6, dtype="f4"), lambda x: x.reshape(2, 3))
    b = Tensor(context, np.arange(6, dtype="f4"), lambda x: x.reshape(2, 3).T)
    out = Tensor(context, np.full(6, 9, "f4"), lambda x: x.reshape(2, 3)[:, :2])

    def run():
        call(a, b, out=out, alpha=2, stream=stream)

    run = context.capture(stream, run) if is_captured else run
    before = out.whole()
    run()
    run()
    return before, out.whole()


@pytest.mark.parametrize("is_captured", [True, False])
@pytest.mark.parametrize("kind", ["zeroed_out", "two_steps"])
def test_a_call_runs_on_a_stream_or_in_a_graph(simulated, kind, is_captured):
    result = simulated["gfx942"].run(multiply, "gfx942", kind, is_captured)
    assert result == ([9] * 6, [10, 28, 9, 28, 100, 9])


def count_module_calls(context, path):
    from unittest import mock

    from hip import hip

    import muster

    step = callable.step() | {"module": path}
    instance = muster.define(**callable.entries("gfx942")[0] | {"launch": [step]})
    with (
        mock.patch.object(hip, "hipModuleLoadData", wraps=hip.hipModuleLoadData) as load,
        mock.patch.object(hip, "hipModuleUnload", wraps=hip.hipModuleUnload) as unload,
    ):
        counts = []
        for launcher in [Launcher(instance, context, id) for _ in range(2)]:
            launcher.close()
            counts.append((load.call_count, unload.call_count))
    return counts


def test_launchers_share_a_module_and_the_last_unloads_it(simulated, compile_for):
    path = compile_for("gfx942", callable.SOURCE)
    assert simulated["gfx942"].run(count_module_calls, path) == [(1, 0), (1, 1)]


def multiply_after_another_stream(context):
    from unittest import mock

    from hip import hip

    from muster.calling import arrays

    other, cupy = context.create_stream(), mock.Mock()
    cupy.cuda.get_current_stream().ptr = other
    with (
        mock.patch.dict(sys.modules, cupy=cupy),
        mock.patch.object(Tensor, "__module__", "cupy"),
        mock.patch.dict(arrays.PRODUCERS, clear=True),
        mock.patch.object(Tensor, "__dlpack_device__", lambda _: (ROCM, 0), create=True),
        mock.patch.object(hip, "hipStreamWaitEvent", wraps=hip.hipStreamWaitEvent) as wait,
    ):
        return multiply(context, "gfx942", "plain", is_captured=False)[1], wait.call_count


def test_a_call_waits_for_the_stream_of_its_tensors_library(simulated):
    assert simulated["gfx942"].run(multiply_after_another_stream) == ([10, 28, 9, 28, 100, 9], 2)


def test_the_runtime_that_a_program_has_loaded_is_the_one_used(rocm, tmp_path):
    bundled = shutil.copy(rocm / "lib/libamdhip64.so", tmp_path)  # As a wheel of PyTorch has one.
    code = (
        f"import ctypes, muster_hip.runtime as r; ctypes.CDLL({bundled!r}); "
        "print(len(r.find_devices('hip')), *r.loaded_runtimes())"
    )
    env = os.environ | amd_rig.environment("gfx942") | {"LD_LIBRARY_PATH": str(rocm / "lib")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == f"1 {bundled}\n"
