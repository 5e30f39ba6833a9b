import pytest

import muster
from end_to_end.faults import collection, grouped, quantized
from end_to_end.faults.test_collection import TARGETS, misjudged

pytestmark = pytest.mark.slow

FAULTY = [specimen for group in quantized.FAULTY.values() for specimen in group]
#: Explaining a fault takes most of a second, so the host gets only those that need a probe, a size or a
#: message of their own. benchmarks/detection.py runs them all.
ON_THE_HOST = """
    last_scale_stale staged_scales_wrap_at_13_bits staged_scales_wrap_in_bf16 subnormal_fp8_scale_flushed
    scale_floored_at_epsilon next_scale_prefetched zero_minus_one_wraps row_sum_in_16_bits
    offset_lost_with_zero_scale padding_times_zero padding_cleared_in_place integer_padding_summed
    zero_points_in_padding blocks_used_as_scratch packer_leaves_tail packer_reads_whole_blocks
    negative_zero_kept lone_last_value_doubled scales_shared_with_weights weights_in_f16 scales_in_bf16
    unscaled_sum_in_f16 bf16_for_f32 weights_in_bf16_for_f16
    fp4_negative_zero_as_eight conjugated_in_tail least_exponent_wraps
""".split()  # noqa: SIM905


@pytest.mark.parametrize("target", TARGETS)
def test_every_fault_gets_its_verdict_and_only_the_imprecise_a_declaration(tmp_path, target):
    by_name = {specimen.name: specimen for specimen in FAULTY}
    chosen = [by_name[name] for name in ON_THE_HOST] if target == "host" else FAULTY
    assert misjudged(tmp_path, chosen, target) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails(tmp_path, target):
    assert misjudged(tmp_path, quantized.CORRECT, target) == []


def test_subnormal_scales_are_tried_at_the_deep_level(tmp_path):
    keys = quantized.AWQ | {"out": "f32:row"}
    chosen = [
        quantized.imprecise("subnormal_scale_flushed", keys, "flush: true"),
        quantized.correct("awq", keys),
    ]
    assert misjudged(tmp_path, chosen, "host", level="deep", work_limit=1200) == []


def test_an_e8m0_scale_of_the_byte_0_may_only_be_flushed_with_a_declaration_at_the_deep_level(tmp_path):
    chosen = [
        quantized.imprecise("exponent_shifted_into_place", quantized.MXFP4, "flush: true"),
        quantized.correct("mxfp4", quantized.MXFP4),
    ]
    options = {"level": "deep", "problems": (muster.Problem(m=3, n=3),), "work_limit": 600}
    assert misjudged(tmp_path, chosen, "host", **options) == []


def test_the_sources_compile_for_cuda(tmp_path):
    chosen = [quantized.FAULTY[kind][0] for kind in ("Offsets", "Sparsity")]
    chosen += [grouped.FAULTY[kind][0] for kind in ("Gates", "Reductions")]
    manifest = muster.Manifest.load([collection.write_pack(tmp_path / "pack.json", chosen, "sm_90")])
    muster.build(manifest, tmp_path / "built")
    assert len(list(tmp_path.glob("built/*.cubin"))) == 4
