import functools

import pytest
from hypothesis import HealthCheck, settings

import muster

pytest.register_assert_rewrite("support")


@functools.cache
def _why_no_gpu():
    devices = muster.Manifest().devices
    return None if devices.of(devices.backends["cuda"]) else devices.unavailable["cuda"]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        if item.config.getoption("--require-gpu"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(f"needs a real NVIDIA GPU: {reason}")


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail GPU tests that would otherwise skip")


settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
