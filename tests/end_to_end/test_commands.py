"""What the commands add to a sweep."""

from muster_sweep import open_run
from muster_sweep.store.writing import claimed
from support.commands import gemm, muster, write_pack


def test_a_run_keeps_the_options_that_it_was_planned_with(tmp_path):
    with claimed(folder := tmp_path / "run") as store:
        store.note(arguments={"pack": [str(write_pack(tmp_path, gemm()))], "level": "quick", "seed": 3})
    assert muster("sweep", "--run", folder, "--resume", "--seed", 4).returncode == 0
    assert muster("sweep", "--run", folder, "--resume").returncode == 0
    assert (open_run(folder).level, open_run(folder).seed) == ("quick", 4)
