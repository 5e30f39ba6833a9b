"""Running a test's function in another process, which has a simulated device open."""

import multiprocessing
import os
import resource
import runpy
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from unittest import mock

import amd_rig
from muster_hip import HipBackend


class SimulatedDevice:
    def __init__(self, target):
        self.target = target
        self._process = None

    def run(self, function, *arguments):
        """Returns `function(context, *arguments)`. The function must be at the top level of its file."""
        with mock.patch.dict(os.environ, amd_rig.environment(self.target)):
            self._process = self._process or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            result = self._process.submit(_call, function.__code__.co_filename, function.__name__, arguments)
        if isinstance(result.exception(), BrokenProcessPool):
            self.close()
        return result.result()

    def close(self):
        if self._process:
            self._process.shutdown()
        self._process = None


@cache
def _context():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Some tests end in an abort.
    backend = HipBackend()
    (device,) = backend.devices()
    return backend.open(device)


_names_in = cache(runpy.run_path)


def _call(file, name, arguments):
    return _names_in(file)[name](_context(), *arguments)
