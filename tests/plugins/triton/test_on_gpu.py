"""Triton packs on an sm_90 GPU."""

import pytest

import muster
from plugins.triton.kernels import config, define_matmul, define_with_bias, define_with_descriptors
from support.commands import Swept

pytestmark = pytest.mark.gpu


def varied():
    configs = [
        config(32, 32, 32, num_warps=2),
        config(64, 32, 32, num_stages=1),
        config(64, 64, 32, num_stages=4),
        config(64, 128, 32, num_stages=2),
        config(128, 64, 64, num_warps=8),
    ]
    strides = ["K", "stride_am", "stride_bn"]
    return [
        *define_matmul("sm_90", configs=configs),
        *define_matmul("sm_90", "bf16", name="aligned", configs=configs, divisible=strides, out="bf16:row"),
        *define_matmul("sm_90", "tf32", name="tf32", configs=configs, divisible=strides),
        *define_with_bias("sm_90", configs=configs, divisible=strides, out="f16:row"),
    ]


def test_twenty_instances_pass_and_a_planted_fault_does_not(tmp_path):
    sound = varied()
    faulty = define_matmul("sm_90", args={"FAULT": "short_loop"}, name="faulty", configs=[config(64, 64, 32)])
    run = Swept(tmp_path, "--pack", muster.build([*sound, *faulty], tmp_path / "pack"))
    print(run.text)
    assert [run.verdicts[instance.name] for instance in sound] == ["passed"] * 20, run.text
    assert run.verdicts[faulty[0].name] == "wrong"


def test_clusters_and_descriptors_pass(tmp_path):
    instances = [
        *define_matmul("sm_90", configs=[config(128, 64, 32, num_ctas=2)]),
        *define_with_descriptors(),
    ]
    run = Swept(tmp_path, "--pack", muster.build(instances, tmp_path / "pack"))
    assert list(run.verdicts.values()) == ["passed"] * 2, run.text
