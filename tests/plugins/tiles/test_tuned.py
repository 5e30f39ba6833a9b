"""What the tuned path promises and asks for. test_sweeps.py runs it."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from muster import Problem, why_unsupported

#: The most shared memory that a block may have on every device that runs a target's code, in KiB.
SHARED_LIMITS = {"sm_80": 99, "sm_90": 227, "sm_100": 227, "sm_120": 99}


@pytest.mark.parametrize(
    ("layouts", "lengths"), [("row_row", "nk"), ("row_col", "nk"), ("col_row", "mn"), ("col_col", "mnk")]
)
def test_only_the_sizes_that_lines_run_along_must_be_whole_vectors(manifest, layouts, lengths):
    instance = manifest.get(f"gemm_identity_f16_f16_f32_f16_{layouts}_row_tuned_128x256x64_sm_90")
    whole = {"m": 8, "n": 8, "k": 8}
    assert why_unsupported(instance, Problem(**whole)) is None
    refused = [size for size in whole if why_unsupported(instance, Problem(**whole | {size: 12}))]
    assert refused == list(lengths)


@pytest.mark.parametrize("target", SHARED_LIMITS)
def test_the_stages_fit_every_device_of_their_target(manifest, target):
    tuned = manifest.select(name="*_tuned_*", target=target)
    assert max(i.scope.evaluate(i.launch[0].shared, {}) for i in tuned) <= SHARED_LIMITS[target] * 1024


def test_a_long_k_tile_loads_directly_and_keeps_its_fragments_in_registers(manifest, built):
    instance = manifest.get("gemm_identity_f16_f16_f32_f16_row_col_row_tuned_16x32x256_sm_90")
    (as_text,) = built([replace(instance, target="compute_90")])
    text = Path(as_text.launch[0].binary).read_text()
    assert all(instruction in text for instruction in ("cp.async.cg", "ldmatrix", "st.global.v4"))
    assert ".local" not in text
