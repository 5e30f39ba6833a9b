import functools
import os

import pytest
from hypothesis import HealthCheck, settings

import muster
from muster.cache import cache_folder

pytest.register_assert_rewrite("support")

# Triton and NVIDIA's driver would otherwise keep their caches in the home folder.
os.environ.setdefault("TRITON_HOME", str(cache_folder() / "tests"))
os.environ.setdefault("CUDA_CACHE_PATH", str(cache_folder() / "tests" / "cuda"))


@functools.cache
def _why_no_gpu():
    devices = muster.Manifest().devices
    return None if devices.of(devices.backends["cuda"]) else devices.unavailable["cuda"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        pytest.skip(f"needs a real NVIDIA GPU: {reason}")


def _forbid_skip(report, node):
    option = "--require-gpu" if node.get_closest_marker("gpu") else "--require-programs"
    if report.skipped and not hasattr(report, "wasxfail") and node.config.getoption(option):
        report.outcome, report.longrepr = "failed", f"{report.longrepr[2]}, which {option} forbids"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), item)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _forbid_skip((yield), collector)


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that would otherwise skip")
    parser.addoption("--require-programs", action="store_true", help="fail other tests that would skip")


settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
