import pytest

from end_to_end.faults import grouped
from end_to_end.faults.test_collection import TARGETS, misjudged
from muster import Problem

pytestmark = pytest.mark.slow

FAULTY = [specimen for group in grouped.FAULTY.values() for specimen in group]
#: As in test_quantized.py, benchmarks/detection.py runs the others.
ON_THE_HOST = """
    one_empty_group_skipped scan_of_one_warp group_in_9_bits group_offset_in_32_bits next_group_prefetched
    padding_ends_the_work masked_rows_counted groups_apart_by_largest
    padding_from_count_of_tokens token_scale_by_slot
    second_half_starts_a_block lower_clamp_missing sums_in_bf16 second_output_activated padded_rows_counted
    atomic_sum zeros_of_padding_compared index_in_low_bits max_starts_at_zero_in_max
    index_stale_in_partial_tile rounded_by_adding_half mean_of_padded_count
    extreme_starts_at_largest_in_max index_starts_at_minus_one selected_by_multiplying
    gate_clamped_below sigmoid_cut_off
""".split()  # noqa: SIM905


@pytest.mark.parametrize("target", TARGETS)
def test_every_fault_gets_its_verdict_and_only_the_imprecise_a_declaration(tmp_path, target):
    by_name = {specimen.name: specimen for specimen in FAULTY}
    chosen = [by_name[name] for name in ON_THE_HOST] if target == "host" else FAULTY
    assert misjudged(tmp_path, chosen, target) == []


@pytest.mark.parametrize("target", TARGETS)
def test_no_correct_kernel_fails(tmp_path, target):
    assert misjudged(tmp_path, grouped.CORRECT, target) == []


def test_a_running_mean_may_round_at_every_zero(tmp_path):
    chosen = [specimen for specimen in grouped.CORRECT if specimen.name == "running_mean"]
    assert misjudged(tmp_path, chosen, "host", problems=(Problem(m=762, n=2, k=2),), work_limit=None) == []
