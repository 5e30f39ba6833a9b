import pytest
from cuda.bindings import driver as cu

import muster
from muster_cuda.driver import failure


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("ILLEGAL_ADDRESS", muster.DeviceFault),
        ("CONTAINED", muster.DeviceFault),
        ("MPS_CLIENT_TERMINATED", muster.DeviceFault),
        ("EXTERNAL_DEVICE", muster.DeviceFault),
        ("LAUNCH_OUT_OF_RESOURCES", muster.LaunchError),
        ("COOPERATIVE_LAUNCH_TOO_LARGE", muster.LaunchError),
    ],
)
def test_an_error_that_outlasts_its_call_is_a_device_fault(monkeypatch, name, kind):
    monkeypatch.setattr(cu, "cuGetErrorString", lambda status: (0, b"the cause"))
    assert type(failure(getattr(cu.CUresult, f"CUDA_ERROR_{name}"), muster.LaunchError)) is kind
