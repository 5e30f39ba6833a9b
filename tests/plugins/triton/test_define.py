import gc
import os
import shutil
import threading

import pytest
import triton
import triton.language as tl

import amd_rig
import muster
import muster_triton
from plugins.triton.kernels import config, define_matmul, define_with_bias, define_with_descriptors
from support import commands
from support.programs import need_simulated_devices

ONE = [config(32, 32, 32, num_warps=2)]


@triton.jit
def fill(out, n: tl.int64, k: tl.constexpr, unused=None):
    tl.store(out + tl.arange(0, k), n.to(tl.float32))


def define_fill(kernel=fill, **keys):
    types = {"op": "gemm", "a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}
    return muster_triton.define(kernel, **{"target": "sm_80", "grid": 1, "args": {"k": 64}} | types | keys)


def test_each_autotune_configuration_becomes_an_instance_that_lints_clean(tmp_path):
    instances = define_matmul("sm_90")
    assert [(i.name, i.target, i.tile, i.stages, i.launch[0].block[0]) for i in instances] == [
        ("matmul_sm_90_BM32_BN32_BK32_w2_s3", "sm_90a", (32, 32, 32), 3, "64"),
        ("matmul_sm_90_BM32_BN16_BK16_w1_s1", "sm_90a", (32, 16, 16), 1, "32"),
    ]
    # The bias, which is None, and the unit stride are compiled in.
    assert ", ".join(map(str, instances[0].launch[0].args)) == (
        "ptr a, ptr b, ptr out, i32 m, i32 n, i32 k, f32 alpha, i32 ld_a, i32 ld_b, i32 ld_out, ptr 0, ptr 0"
    )
    pack = muster.build(instances, tmp_path)
    assert commands.muster("lint", pack).stdout == "2 instances: 2 sound\n"
    pack.write_text(pack.read_text().replace('"block": [64, 1, 1]', '"block": [32, 1, 1]'))
    assert "the kernel was compiled for (64, 1, 1)" in commands.muster("lint", pack).stdout


@pytest.mark.slow
@pytest.mark.parametrize("target", amd_rig.TARGETS)
def test_a_pack_is_swept_where_triton_cannot_be_imported(tmp_path, target):
    need_simulated_devices()
    instances = [
        *define_with_bias(target, configs=ONE, divisible=["K", "stride_am", "stride_bn"]),
        *define_matmul(target, configs=ONE, args={"FAULT": "short_loop"}),
    ]
    muster.build(instances, tmp_path / "built")
    shutil.move(tmp_path / "built", tmp_path / "moved")
    (tmp_path / "triton.py").write_text("raise ImportError('no Triton here')")
    environment = amd_rig.environment(target)
    paths = [str(tmp_path), environment.get("PYTHONPATH", ""), os.environ.get("PYTHONPATH", "")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    options = ("--work-limit", 1000, "--timeout", 120, "-j", 1)
    run = commands.Swept(tmp_path, "--pack", tmp_path / "moved" / "pack.json", *options, env=environment)
    assert list(run.verdicts.values()) == ["passed", "wrong"], run.text


def test_what_the_compiler_may_assume_is_what_the_contract_promises():
    names = ["K", "stride_am"]
    variants = [{}, {"divisible": names}, {"divisible": names, "align": 2}]
    plain, divisible, unaligned = (define_matmul("sm_90", configs=ONE, **keys)[0] for keys in variants)
    assert (plain.requires, divisible.requires) == ((), ("k % 16 == 0", "ld_a % 16 == 0"))
    # Loads are widened only when both the pointer and the stride are aligned.
    assert divisible.launch[0].binary not in (plain.launch[0].binary, unaligned.launch[0].binary)


def test_annotations_defaults_and_compiled_in_sizes_are_kept():
    (instance,) = define_fill()
    assert list(map(str, instance.launch[0].args)) == ["ptr out", "i64 n", "ptr 0", "ptr 0"]
    assert muster.why_unsupported(instance, muster.Problem(m=1, n=1, k=65)) == "requires k == 64"
    assert str(define_fill(args={"k": 64, "n": "i32 m * n"})[0].launch[0].args[1]) == "i32 m * n"


def test_descriptors_get_scratch_memory_for_each_block():
    (instance,) = define_with_descriptors()
    assert instance.scope.evaluate(instance.workspace, {"m": 65, "n": 129}) == 2 * 3 * 256
    assert instance.scope.evaluate(instance.launch[0].args[-2].value, {"workspace": 4096}) == 4096
    assert dict(instance.align)["workspace"] == 128


def test_a_cluster_multiplies_the_grid():
    (instance,) = define_matmul("sm_90", configs=[config(128, 64, 32, num_ctas=2)])
    assert instance.launch[0].cluster == ("2", "1", "1")
    assert instance.scope.evaluate(instance.launch[0].grid[0], {"m": 129}) == 4


def test_a_configuration_that_no_device_has_room_for_is_left_out_with_a_warning():
    keys = {"divisible": ["K", "stride_am", "stride_bn"]}
    huge = config(32, 32, 128, num_stages=9)
    with pytest.warns(UserWarning, match="BK128_w4_s9 is left out.* sm_86 has 101,376"):
        assert len(define_matmul("sm_86", configs=[*ONE, huge], **keys)) == 1
    with pytest.raises(muster.MusterError, match="no configuration that can run"):
        define_matmul("sm_86", configs=[huge], **keys)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"kernel": print}, "expected a `triton.jit` function"),
        ({"target": "host"}, "Triton does not compile for host"),
        ({"args": {}}, "the parameter k has no value"),
        ({"args": {"k": 64, "outt": "out"}}, "did you mean 'out'"),
        ({"args": {"k": 64, "n": "nn"}}, "unknown name 'nn'"),
        ({"args": {"k": 64, "out": "*half out"}}, "unknown dtype 'half'"),
        ({"args": {"k": 63}}, "(?s)fill_sm_80_w4_s3: it did not compile.*power of 2"),
        ({"divisible": ["out"]}, "pointers follow `align`"),
        ({"divisible": ["N"]}, "did you mean 'n'"),
        ({"grid": lambda meta: (1,)}, "grid: expected text"),
        ({"launch": []}, "`launch` cannot be given"),
        ({"configs": [triton.Config({"k": 32})]}, "both `args` and the configuration set k"),
        ({"configs": [triton.Config({}, pre_hook=print)]}, "cannot run a `pre_hook`"),
        ({"kernel": triton.heuristics({"k": lambda a: a["n"]})(fill), "args": {}}, "known only at launch"),
    ],
)
def test_bad_input_is_named(keys, cause):
    with pytest.raises(muster.MusterError, match=cause):
        define_fill(**keys)


def test_no_collection_runs_in_a_compiling_thread_where_it_would_break_the_parser():
    collecting = set()

    def note_thread(phase, info):
        collecting.add(threading.current_thread())

    gc.callbacks.append(note_thread)
    try:
        define_matmul("sm_90")
        gc.collect()
    finally:
        gc.callbacks.remove(note_thread)
    assert collecting == {threading.current_thread()}
    assert gc.isenabled()
