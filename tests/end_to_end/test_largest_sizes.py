import muster_sweep
from support.commands import Swept, gemm, muster, write_pack


def test_only_cases_that_ran_count_and_carried_and_merged_results_keep_their_sizes(tmp_path):
    pack = write_pack(
        tmp_path, gemm("any"), gemm("short", requires=["k <= 8"]), gemm("none", requires=["k > 99"])
    )
    arguments = "--pack", pack, "--m", "3,70", "--n", 5, "--k", "8,30", "--level", "quick", "-j1"
    first = Swept(tmp_path, *arguments)
    assert first.text.splitlines()[-3] == "Largest sizes reached: m=70 n=5 k=30 batch=1 split_k=1"
    carried = Swept(tmp_path, *arguments, "--since", first.folder)
    assert carried.report["carried"] == 2
    shards = [Swept(tmp_path, *arguments, "--shard", f"{number}/2").folder for number in (1, 2)]
    muster("merge", *shards, "--run", tmp_path / "merged")
    for folder in (first.folder, carried.folder, tmp_path / "merged"):
        sizes = [result.largest for result in muster_sweep.open_run(folder).instances]
        assert [each and (each.m, each.k) for each in sizes] == [(70, 30), (70, 8), None]
