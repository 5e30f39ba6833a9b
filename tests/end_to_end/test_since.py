import shutil
import signal
import sqlite3
from contextlib import closing

import pytest

import muster as api
import muster_sweep
from support.commands import Swept, compiled_kernels, gemm, muster, numbered, outcomes, write_pack
from support.processes import background, launches, wait_for

pytestmark = pytest.mark.slow

SIZES = ("--m", 5, "--n", 4, "--k", 4, "--level", "quick", "-j", 1)


def rerun(folder, earlier, *arguments):
    """The sweep, and the numbers of the instances that it launched."""
    (log := folder / "log").unlink(missing_ok=True)
    run = Swept(folder, *arguments, "--since", earlier.folder, env={"LAUNCH_LOG": str(log)})
    return run, {number for number, _, _ in launches(log)}


def test_after_one_of_a_thousand_modules_changes_only_its_instances_run(tmp_path):
    binary = compiled_kernels().read_bytes()
    for module in range(1000):
        (tmp_path / f"{module}.so").write_bytes(binary + str(module).encode())
    entry = numbered(0, name="k{module}_{half}", step={"module": "{module}.so"})
    entry |= {
        "matrix": {"module": list(range(1000)), "half": [0, 1]},
        "let": {"number": "10 * module + half"},
    }
    arguments = ("--pack", write_pack(tmp_path, entry), *SIZES)
    first = Swept(tmp_path, *arguments)
    (tmp_path / "613.so").write_bytes(binary)
    second, launched = rerun(tmp_path, first, *arguments)
    assert (second.status, launched, outcomes(second.folder)) == (0, {6130, 6131}, outcomes(first.folder))
    assert [name for name, result in second.results.items() if not result["carried"]] == ["k613_0", "k613_1"]
    third, launched = rerun(tmp_path, second, *arguments)
    assert (third.status, launched, "carried" in third.text.splitlines()[-1]) == (0, set(), True)


def test_passes_that_share_a_module_are_carried_at_once_only_while_all_hold(tmp_path, monkeypatch):
    binary, names = compiled_kernels().read_bytes(), ["same", "rebuilt", "has_failure", "other_driver"]
    for name in names:
        (tmp_path / f"{name}.so").write_bytes(binary + name.encode())
    numbers = [[100 * at + 10 * each for each in range(8)] for at in range(4)]
    numbers[2][5] += 7
    entries = [
        numbered(0, matrix={"number": own}, step={"module": f"{name}.so"})
        for name, own in zip(names, numbers, strict=True)
    ]
    arguments = ("--pack", write_pack(tmp_path, *entries), *SIZES)
    first = Swept(tmp_path, *arguments)
    (tmp_path / "rebuilt.so").write_bytes(binary)
    with closing(sqlite3.connect(first.folder / "run.sqlite")) as database, database:
        database.execute("UPDATE jobs SET model = model || '.1' WHERE number = 27")
        # Only a copy of the stretch would keep this mark, since a record is otherwise written anew.
        database.execute("UPDATE instances SET record = record || ' '")
    second, launched = rerun(tmp_path, first, *arguments)
    assert (launched, outcomes(second.folder)) == ({*numbers[1], 257, 330}, outcomes(first.folder))
    with closing(sqlite3.connect(second.folder / "run.sqlite")) as database:
        copied = database.execute("SELECT number FROM instances WHERE record LIKE '% '").fetchall()
    assert copied == [(number,) for number in range(8)]

    entries[0]["matrix"]["number"][3] = 37
    write_pack(tmp_path, *entries)
    third, launched = rerun(tmp_path, second, *arguments)
    assert launched == {37, 257}
    monkeypatch.setenv("HOST_TAG", "read-by-the-kernels")
    assert len(rerun(tmp_path, third, *arguments)[1]) == 32


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    folder = tmp_path_factory.mktemp("earlier")
    return Swept(folder, "--pack", write_pack(folder, numbered(8)), *SIZES)


EVERY = set(range(8))


@pytest.mark.parametrize(
    ("entry", "arguments", "expected"),
    [
        (numbered(9, name="renamed{number}"), (), {7, 8}),
        (numbered(8, requires=["m < 99"]), (), EVERY),
        (numbered(8), ("--m", 6), EVERY),
        (numbered(8), ("--seed", 1), EVERY),
    ],
    ids=["what failed or is new", "contract", "problems", "seed"],
)
def test_what_changed_or_had_not_passed_is_retested(tmp_path, earlier, entry, arguments, expected):
    run, launched = rerun(tmp_path, earlier, "--pack", write_pack(tmp_path, entry), *SIZES, *arguments)
    assert (run.status, launched) == (1, expected)


def test_a_pass_under_another_driver_is_retested(tmp_path, earlier):
    copy = type("Copy", (), {"folder": shutil.copytree(earlier.folder, tmp_path / "copy")})
    with closing(sqlite3.connect(copy.folder / "run.sqlite")) as database, database:
        database.execute("UPDATE jobs SET model = model || '.1' WHERE number < 3 AND model LIKE '%driver %'")
    assert rerun(tmp_path, copy, "--pack", write_pack(tmp_path, numbered(8)), *SIZES)[1] == {0, 1, 2, 7}


def test_a_pass_under_another_checker_is_retested(tmp_path, earlier, monkeypatch):
    monkeypatch.setattr("muster_sweep.planning.settings.checker_version", lambda: "another")
    manifest = api.Manifest.load([write_pack(tmp_path, numbered(2))])
    options = {"problems": [api.Problem(5, 4, 4)], "level": "quick", "since": earlier.folder, "workers": 1}
    assert not any(r.carried for r in muster_sweep.sweep(manifest, run=tmp_path / "a", **options).instances)
    monkeypatch.undo()
    assert all(r.carried for r in muster_sweep.sweep(manifest, run=tmp_path / "b", **options).instances)


def test_a_run_whose_binary_was_rebuilt_under_it_fails_and_carries_nothing(tmp_path):
    binary, module, log = compiled_kernels().read_bytes(), tmp_path / "module.so", tmp_path / "log"
    module.write_bytes(binary)
    pack = write_pack(tmp_path, numbered(6, step={"module": "module.so"}))
    arguments = ("--pack", pack, *SIZES, "--m", "8:60")
    with background("sweep", *arguments, "--run", tmp_path / "a", env={"LAUNCH_LOG": str(log)}) as process:
        wait_for(lambda: launches(log))
        process.send_signal(signal.SIGSTOP)
        (tmp_path / "new.so").write_bytes(binary + b"rebuilt")
        (tmp_path / "new.so").replace(module)
        process.send_signal(signal.SIGCONT)
    assert (process.returncode, "1 file changed during the sweep" in process.output) == (1, True)
    module.write_bytes(binary)
    assert "1 file changed during the sweep" in muster("sweep", "--run", tmp_path / "a", "--resume").stdout
    assert Swept(tmp_path, *arguments, "--since", tmp_path / "a").report["carried"] == 0


def test_since_a_folder_without_a_run_is_refused(tmp_path):
    result = muster(
        "sweep", "--pack", write_pack(tmp_path, gemm()), "--since", tmp_path, "--run", tmp_path / "new"
    )
    assert (result.returncode, "holds no run" in result.stderr) == (2, True)


def test_a_path_that_is_no_run_is_called_what_it_is(tmp_path, earlier):
    (tmp_path / "bench.jsonl").touch()
    for path, cause in [
        (tmp_path / "absent", "does not exist"),
        (earlier.folder / "run.sqlite", "is a file"),
        (tmp_path, "from `muster bench`"),
        (earlier.folder.parent, "its folders do"),
    ]:
        with pytest.raises(api.MusterError, match=cause):
            muster_sweep.open_run(path)


def test_one_instance_problem_or_host_needs_no_list(tmp_path, earlier):
    manifest = api.Manifest.load([write_pack(tmp_path, numbered(2))])
    options = {"problems": api.Problem(5, 4, 4), "hosts": "local", "level": "quick", "since": earlier.folder}
    run = muster_sweep.sweep(manifest, manifest.get("k1"), run=tmp_path / "run", **options)
    assert [(result.name, result.carried) for result in run.instances] == [("k1", True)]
