"""What the author of a backend may rely on. import-linter holds the built-in backends to the same modules."""

import inspect
import re
import subprocess
import sys

import pytest

import muster
from muster import backends
from muster.devices.inventory import Devices
from muster.launch.linkage import shared_objects
from muster.launch.linting import Linter
from support.commands import ROOT, compiled_kernels, gemm, kernel


def test_the_manual_has_every_name_and_method():
    classes = (muster.Backend, muster.Context, muster.Compiler, backends.Interop, backends.GpuContext)
    names = {name for kind in classes for name in vars(kind) if not name.startswith("_")}
    names |= {name for name in backends.__all__ if getattr(backends, name)}
    functions = inspect.getmembers(backends.toolchains, inspect.isfunction)
    names |= {name for name, function in functions if function.__module__ == backends.toolchains.__name__}
    quoted = " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs" / "plugins.md").read_text()))
    assert names - set(re.findall(r"\w+", quoted)) == set()


def test_importing_a_backend_loads_none_of_the_helpers():
    code = "import sys, muster_cuda, muster_hip, muster_host; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"muster.binaries", "muster.builds.toolchains", "muster.calling"}.intersection(modules)


class Abacus(muster.Backend):
    """Its modules hold one kernel, with the parameters of `gemm` and a block of up to 4,096 threads."""

    name = "abacus"

    def owns(self, target):
        return target == "abacus"

    def devices(self):
        return []

    def open(self, device):
        raise NotImplementedError

    def read_module(self, path):
        parameters = tuple(map(muster.Parameter, (0, 8, 16, 24, 28, 32), (8, 8, 8, 4, 4, 4)))
        needs = backends.Resources(registers=200, max_threads=4096)
        metadata = backends.Metadata("abacus", {"gemm": parameters}, {"gemm": needs})
        return [backends.Member("beads", "abacus", lambda: metadata)]


@pytest.mark.parametrize(
    ("keys", "fault"),
    [
        ({"block": 4096}, None),
        ({"block": 8192}, "the kernel takes at most 4096"),
        ({"symbol": "gemv"}, "has no kernel 'gemv'; it has gemm"),
        ({"args": ["ptr a"]}, "gemm in"),
    ],
)
def test_lint_holds_a_step_to_a_backends_own_metadata_and_limits(keys, fault):
    instance = muster.define(**gemm(target="abacus", launch=[kernel(**{"module": __file__, **keys})]))
    messages = [finding.message for finding in Linter(Devices([Abacus()])).findings(instance)]
    assert [fault in message for message in messages] == [True] if fault else not messages


def test_any_backends_shared_objects_are_fingerprinted_and_kept_apart():
    library = str(compiled_kernels())
    instance = muster.define(
        **gemm(target="abacus", launch=[kernel(module=library), kernel(module=__file__)])
    )
    assert shared_objects(instance) == [library]
