import itertools
import json

import pytest

import muster
from muster import Device
from muster.cli.main import main
from muster_sweep.cases.case import parse_case
from muster_sweep.cases.contract import data_contract
from muster_sweep.cases.derive import Deriver, cases_for_problem
from support.commands import gemm, kernel, write_pack

HOST = Device("host", 0, "a CPU", "host", 4, 64 << 30)
GPU = Device("cuda", 0, "a GPU", "sm_90", 132, 80 << 30)
COUNTS = ["i32 batch", "i32 split_k"]


def cases_of(device=HOST, level="default", seed=0, args=COUNTS, step=None, **keys):
    instance = muster.define(**gemm(target=device.target, launch=[kernel(args=args, **(step or {}))], **keys))
    return Deriver(instance, data_contract(instance), device, {}).derive(level, seed).cases


def class_of(size):
    magnitude = sum(size >= least for least in (2, 16, 128, 1024))
    return magnitude, size > 1 and size % min(16, 1 << size.bit_length() - 1) == 0


TRIGGERS = {
    "aligned": lambda c: c.m % 256 == c.n % 256 == c.k % 256 == 0,
    "a cube": lambda c: c.m == c.n == c.k >= 128,
    "one row": lambda c: c.m == 1 and c.n >= 1024 and c.k >= 1024,
    "decoding": lambda c: 8 < c.m <= 16 and c.n >= 1024 and c.k >= 1024,
    "prefill": lambda c: c.m >= 512 and c.n >= 512 and c.k >= 64,
    "large and ragged": lambda c: min(c.m, c.n, c.k) > 128 and c.m % 2 and c.n % 2 and c.k % 2,
    "long k on whole tiles": lambda c: c.k >= 32_767 and c.k % 2 and min(c.m, c.n) >= 16,
    "many batches of long sums": lambda c: c.batch > 65_535 and c.k > 1024,
    "many rows": lambda c: c.m > 2**21,
    "many columns": lambda c: c.n > 2**21,
    "many slices": lambda c: c.split_k > 256,
    "across 4 GiB": lambda c: c.place == "straddle",
}


@pytest.mark.parametrize("device", [HOST, GPU], ids=str)
@pytest.mark.parametrize(("tile", "seed"), [(None, 0), ([8, 8, 4], 1), ([256, 128, 64], 2)])
def test_every_tile_and_seed_meets_the_regions_that_dispatchers_single_out(device, tile, seed):
    cases = cases_of(device, seed=seed, tile=tile)
    assert [name for name, holds in TRIGGERS.items() if not any(map(holds, cases))] == []
    classes = {class_of(size) for size in (1, 3, 8, 17, 16, 129, 128, 1025, 1024)}
    for first, second in itertools.combinations("mnk", 2):
        met = {(class_of(case.size(first)), class_of(case.size(second))) for case in cases}
        assert met >= set(itertools.product(classes, classes))
    for first, second, count in [
        *itertools.product("mnk", ["batch"], [5]),
        *itertools.product("mnk", ["split_k"], [4]),
    ]:
        met = {(class_of(case.size(first))[0], class_of(case.size(second))[0]) for case in cases}
        assert met >= set(itertools.product(range(5), range(count)))


def test_instances_with_different_tiles_share_their_large_cases():
    small, large = (set(cases_of(GPU, tile=tile)) for tile in ([32, 32, 16], [128, 64, 32]))
    assert len({case for case in small & large if case.m * case.n * case.k > 10**6}) > 80


def test_more_than_65535_tiles_lie_along_each_axis():
    cases = cases_of(GPU, tile=[128, 64, 32])
    assert max(case.m for case in cases) > 65_535 * 128 and max(case.n for case in cases) > 65_535 * 64


def test_a_grid_that_cannot_be_launched_is_no_case():
    cases = cases_of(GPU, tile=[16, 16, 8], step={"grid": "cdiv(n, 16), cdiv(m, 16), batch"})
    assert max(case.m for case in cases) <= 65_535 * 16 < max(case.n for case in cases)
    assert max(case.batch for case in cases) <= 65_535


@pytest.mark.parametrize(
    ("requires", "name", "limit"),
    [
        (["k <= 8192"], "k", 8192),
        (["k % 96 == 0", "2 * k < 11000"], "k", 5472),
        (["cdiv(m, 64) <= 65535"], "m", 65_535 * 64),
        (["m * n <= 300000"], "n", 300_000),
        (["batch < 1000"], "batch", 999),
    ],
)
def test_the_largest_size_that_is_allowed_is_reached(requires, name, limit):
    assert max(case.size(name) for case in cases_of(requires=requires)) == limit


def test_both_sides_of_a_steps_threshold_meet_large_sizes():
    cases = cases_of(let={"few": "m < 45"}, step={"when": "few or n > 700"})
    assert {case.m for case in cases if case.k >= 1024} >= {44, 45}
    assert {case.n for case in cases if case.k >= 1024} >= {700, 701}


def test_a_seed_moves_sizes_and_gives_the_same_ones_again():
    first, second, again = ({(c.m, c.n, c.k) for c in cases_of(seed=seed)} for seed in (1, 2, 1))
    assert first == again and len(first - second) > 100


def test_only_declared_sizes_are_0():
    def zeros(**keys):
        return {"".join(name for name in "mnk" if not case.size(name)) for case in cases_of(**keys)} - {""}

    assert (zeros(), zeros(empty="k"), zeros(empty=True)) == (set(), {"k"}, {"m", "n", "k", "mnk"})


@pytest.mark.parametrize(("gibibytes", "fitting"), [(80, 2**32), (16, 2**31), (8, 2**30)])
def test_the_deep_level_gives_each_operand_2_to_the_32_elements_and_the_most_that_fit(gibibytes, fitting):
    cases = cases_of(Device("cuda", 0, "a GPU", "sm_90", 132, gibibytes << 30), "deep", tile=[16, 16, 8])
    for indices in ("mk", "kn", "mn"):
        counts = {case.elements(indices).bit_length() - 1 for case in cases if case.elements(indices) > 2**30}
        assert counts >= {32, fitting.bit_length() - 1}
    assert max(case.m for case in cases) > 2**24 * 16


def test_a_named_problem_that_is_really_large_gets_periodic_values():
    contract = data_contract(muster.define(**gemm()))
    usual, huge = (
        [case.probe for case in cases_for_problem(contract, {"m": m, "n": 16384, "k": 8}, "default", 0)]
        for m in (16384, 65537)
    )
    assert (usual, huge) == (["exact", "real", "heavy"], ["periodic", "periodic-real", "periodic-heavy"])


def test_show_lists_the_cases_of_a_sweep(tmp_path, capsys):
    pack = str(write_pack(tmp_path, gemm(launch=[kernel(args=COUNTS)])))
    assert main(["show", "gemm", "--pack", pack, "--seed", "3", "--format", "json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert tuple(map(parse_case, shown["cases"])) == cases_of(seed=3)
    assert shown["largest"]["batch"] > 65_536
    assert main(["show", "gemm", "--pack", pack, "--cases", "--m=2", "--n=0", "--k=3"]) == 0
    assert "\n- m=2,n=0,k=3\n" in capsys.readouterr().out
