"""Launchers share loaded files, and the last to close lets each go."""

import shutil
import subprocess
from pathlib import Path

import pytest

import muster
from muster.launch.launching import Launcher
from muster.launch.shared_objects import SharedObject
from muster_host import HostBackend

SOURCE = """
#include <pthread.h>
#include <unistd.h>
static void *idle(void *unused) { for (;;) usleep(100000); }
int nothing(void) { return 0; }
int nap(void) { return usleep(20000); }
int start_a_thread(void) { pthread_t thread; return pthread_create(&thread, 0, idle, 0); }
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("unloading") / "built.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=SOURCE.encode(), check=True)
    return path


@pytest.fixture
def file(built, tmp_path):
    return str(shutil.copy(built, tmp_path))


@pytest.fixture
def context():
    return HostBackend().open(HostBackend().devices()[0])


def launcher(context, *steps, target="host"):
    types = {"a": "f32:row", "out": "f32:row", "acc": "f32"}
    instance = muster.define(name="x", op="epilogue", target=target, **types, launch=list(steps))
    return Launcher(instance, context, lambda _: 0)


def is_loaded(file):
    return file in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("kind", ["module", "library"])
def test_a_file_goes_when_its_last_launcher_closes(context, file, kind):
    first, second = (launcher(context, {kind: file, "symbol": "nothing"}) for _ in range(2))
    first.close()
    first.close()
    assert is_loaded(file)
    second.launching({"stream": 0})()
    second.close()
    assert not is_loaded(file)


@pytest.mark.parametrize("kind", ["module", "library"])
def test_a_launcher_that_fails_to_load_holds_nothing(context, file, kind):
    with pytest.raises(muster.LoadError, match="no symbol 'absent'"):
        launcher(context, {kind: file, "symbol": "nothing"}, {kind: file, "symbol": "absent"})
    assert not is_loaded(file)


@pytest.mark.parametrize(("symbol", "target"), [("start_a_thread", "host"), ("nothing", "sm_90")])
def test_a_library_with_threads_or_a_gpu_runtime_is_kept(context, file, symbol, target):
    kept = SharedObject.kept
    loaded = launcher(context, {"library": file, "symbol": symbol}, target=target)
    loaded.launching({"stream": 0})()
    loaded.close()
    assert is_loaded(file)
    assert SharedObject.kept == kept + 1


def test_the_host_times_a_launch_by_the_clock(context, file):
    nap = launcher(context, {"module": file, "symbol": "nap"}).launching({"stream": 0})
    assert [seconds >= 0.02 for seconds in context.time(0, [nap, nap])] == [True, True]
