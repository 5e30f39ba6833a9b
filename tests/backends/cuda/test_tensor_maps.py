"""The `tensormap` argument, from a pack's text to a kernel that loads through TMA."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest
from msgspec.structs import replace

import muster
from muster.launch.binding import Binder
from muster.model import tensor_maps
from muster.model.expressions import Scope
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from support import commands
from support.commands import Swept, gemm, write_pack

SOURCE = Path(__file__).with_name("tma.cu")
OPTIONS = "box(32, 32, 1), swizzle(128)"


def entry(name="tma", a=f"a, {OPTIONS}", source=SOURCE, target="sm_90", **keys):
    args = ["ptr out", f"tensormap {a}", f"tensormap b, {OPTIONS}", "i32 m", "i32 n", "i32 k"]
    step = {
        "module": {"source": str(source)},
        "symbol": "tma_gemm",
        "grid": "cdiv(n, 32), cdiv(m, 32), batch",
        "block": "32, 32",
        "args": [*args, "i64 ld_out", "i64 stride_out"],
    }
    return gemm(name, target=target, tile=[32, 32, 32], launch=[step], **keys)


def described(text, **types):
    instance = muster.define(**entry(a=text) | types)
    values = nominal_values(instance.computation, {"m": 8, "n": 16, "k": 64, "batch": 3}, 1)
    return Binder(instance).bind(values)[0].values[1]


@pytest.mark.parametrize(
    ("text", "types", "expected"),
    [
        ("a, box(32)", {}, ("f32", (64,), ())),
        ("a, box(32, 8)", {"a": "f16:col"}, ("f16", (8, 64), (16,))),
        ("a, box(32, 8, 1)", {"a": "e4m3:row"}, ("u8", (64, 8, 3), (64, 512))),
        ("a, box(32, 8)", {"a": "i4:row"}, ("u8", (32, 8), (32,))),
        ("a, Box(32, 8), dtype(UINT16)", {}, ("u16", (128, 8), (256,))),
        ("d0, box(32, 1)", {"ds": ["bf16:per_col"]}, ("bf16", (16, 3), (32,))),
        ("workspace + 64, box(8, 8), dtype(half), dims(n, m), strides(4 * n)", {}, ("f16", (16, 8), (64,))),
    ],
)
def test_what_is_left_out_comes_from_the_operand(text, types, expected):
    result = described(text, **types)
    assert (result.dtype, result.dims, result.strides) == expected


def test_a_map_tells_the_strides_that_it_reads():
    assert {"ld_a", "stride_a"} <= runtime_parameters(muster.define(**entry()))
    assert not {"ld_a", "stride_a"} & runtime_parameters(
        muster.define(**entry(a="a, box(32, 32), strides(4 * k)"))
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a", "needs a `box`"),
        ("a, box=(32, 32)", r"an address and options, such as `tensormap a, box\("),
        ("a, 32", "'32' is not an option"),
        ("a, box(32), swizle(32)", "did you mean 'swizzle'"),
        ("a, box(32), box(32)", "`box` twice"),
        ("a, box(32, 8), dims(k)", "`dims` takes 2, not 1"),
        ("a, box(32, 8, 1, 1)", "needs `dims`"),
        ("workspace, box(32)", "needs `dtype`"),
        ("a, box(32), dtype(f17)", "unknown tensor map dtype"),
        ("a, box(32), fill(one)", "unknown fill"),
        ("a, box(tile_k)", "unknown name 'tile_k'"),
    ],
)
def test_a_mistyped_map_is_explained(text, cause):
    with pytest.raises(muster.MusterError, match=cause):
        muster.define(**entry(a=text))


def test_what_the_driver_would_refuse_is_unsupported():
    instance = muster.define(**entry())
    assert muster.why_unsupported(instance, muster.Problem(5, 7, 12)) is None
    assert muster.why_unsupported(instance, muster.Problem(5, 7, 13)) == (
        "the tensor map of a: a stride of 52 bytes is not a multiple of 16 below 2**40"
    )


def test_only_a_box_that_is_not_interleaved_needs_lines_of_16_bytes():
    assert described("a, box(2, 8, 1), interleave(16)").box == (2, 8, 1)
    with pytest.raises(muster.Unsupported, match="8 bytes, not a multiple of 16"):
        described("a, box(2, 8, 1)")


def test_a_dimension_has_at_most_2_to_the_31_elements():
    assert described("a, box(32), dims(2**31)").dims == (2**31,)
    with pytest.raises(muster.Unsupported, match=r"from 1 to 2\*\*31"):
        described("a, box(32), dims(2**31 + 1)")


def test_a_map_survives_building_and_listing_and_is_linted(tmp_path):
    (loose := tmp_path / "loose.cu").write_text(SOURCE.read_text().replace("alignas(64)", ""))
    faults = {
        "is 256 bytes, more than the swizzle's 128": entry("wide", "a, box(64, 32, 1), swizzle(128)"),
        "its parameter is not aligned to 64 bytes": entry("loose", source=loose),
    }
    source = write_pack(tmp_path, entry(), *faults.values())
    built = muster.build(muster.Manifest.load([source]), tmp_path / "built")
    listed = json.loads(commands.muster("list", "--pack", built, "--format", "json").stdout)[0]
    assert listed["launch"][0]["args"][1] == (
        "tensormap a, dtype('f32'), dims(k, m, batch), strides(ld_a * 4, stride_a * 4), box(32, 32, 1), "
        "element_strides(1, 1, 1), interleave(0), swizzle(128), l2_promotion(0), fill('zero')"
    )
    linted = commands.muster("lint", built).stdout
    assert [cause in linted for cause in faults] == [True, True], linted
    assert commands.muster("lint", built, "--name", "tma").returncode == 0
    older = write_pack(tmp_path, entry(target="sm_80"), name="older")
    assert "needs sm_90 or later" in commands.muster("lint", older).stdout


@pytest.mark.gpu
def test_a_tma_kernel_passes_and_wrong_descriptors_are_caught(tmp_path):
    entries = [
        entry(),
        entry("packed", f"a, {OPTIONS}, strides(4 * k, 4 * k * m)", requires=["k % 4 == 0"]),
        entry("unswizzled", "a, box(32, 32, 1)"),
        entry("too_long", f"a, {OPTIONS}, dims(round_up(k, 4), m, batch)"),
        entry("nan_fill", f"a, {OPTIONS}, fill(nan)"),
    ]
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), "-j", 2)
    assert list(run.verdicts.values()) == ["passed", "passed", "wrong", "wrong", "wrong"], run.text
    assert run.results["tma"]["cases"] > 100


@pytest.mark.gpu
def test_the_driver_and_muster_refuse_the_same_maps():
    devices = muster.Manifest().devices
    context = (backend := devices.backends["cuda"]).open(devices.of(backend)[0])
    address, choose = context.reserve(context.page_size), random.Random(0).choice
    sound = tensor_maps.TensorMap(
        address, "f16", (64, 8, 2), (128, 1024), (16, 8, 1), (1, 1, 1), 0, 0, 0, "zero"
    )
    variants = tensor_maps.CHOICES | {
        "address": (address + 8, address + 16),
        "dtype": tuple(tensor_maps.DTYPES),
        # Between these two, the limit depends on the driver's version.
        "dims": ((0, 8, 2), (1, 1, 1), (2**31, 8, 2), (2**32 + 1, 8, 2)),
        "strides": ((0, 0), (16, 16), (136, 1024), (144, 1024), (128, 2**40 - 32), (128, 2**40)),
        "box": ((4, 8, 1), (8, 8, 1), (64, 8, 1), (128, 8, 1), (16, 257, 1), (16, 0, 1), (16, 256, 1)),
        "element_strides": ((1, 8, 1), (1, 9, 1), (1, 0, 1)),
    }

    def refuses(function, argument):
        try:
            function(argument)
        except muster.Unsupported:
            return True
        return False

    disputed = set()
    for names in [*itertools.combinations(variants, 2)] * 20:
        tried = replace(sound, **{name: choose(variants[name]) for name in names})
        options = [
            f"{name}({str(getattr(tried, name)).strip('()')})" for name in variants if name != "address"
        ]
        ours = tensor_maps.compile_map(", ".join([str(tried.address), *options]), Scope())
        # The driver lets interleaved maps through that its manual forbids.
        if not tried.interleave and refuses(ours, {}) != refuses(context.tensor_map, tried):
            disputed.add(tried)
    assert not disputed, "\n".join(map(str, disputed))


def test_options_are_numbered_as_the_driver_numbers_them():
    from cuda.bindings import driver

    from muster_cuda import tensor_maps as ours

    def names(enumeration, count):
        return [enumeration(number).name.removeprefix("CU_TENSOR_MAP_") for number in range(count)]

    theirs = [name.removeprefix("DATA_TYPE_") for name in names(driver.CUtensorMapDataType, len(ours.DTYPES))]
    assert tuple(re.sub("LOAT|(?<=U)INT|(?<=I)NT", "", name).lower() for name in theirs) == ours.DTYPES
    assert set(ours.DTYPES) == set(tensor_maps.DTYPES)
    for option, enumeration, values in (
        ("interleave", driver.CUtensorMapInterleave, ours.INTERLEAVES),
        ("swizzle", driver.CUtensorMapSwizzle, ours.SWIZZLES),
        ("l2_promotion", driver.CUtensorMapL2promotion, ours.L2_PROMOTIONS),
    ):
        endings = [name.rpartition("_")[2] for name in names(enumeration, len(values))]
        assert endings == [f"{value}B" if value else "NONE" for value in values]
        assert set(values) == set(tensor_maps.CHOICES[option])
    assert ["NAN" in name for name in names(driver.CUtensorMapFloatOOBfill, 2)] == [
        fill == "nan" for fill in ours.FILLS
    ]
