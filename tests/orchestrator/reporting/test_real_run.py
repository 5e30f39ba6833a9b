"""Reports of a run that a sweep really made."""

import csv
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import muster
import muster_sweep
from end_to_end.faults import collection
from muster.cli.main import main
from muster.packs.records import record
from muster_sweep.cases.case import Case
from muster_sweep.diagnosis.repro import repro_command
from muster_sweep.reporting.contracts import signature_of
from muster_sweep.verdicts import sizes_of
from orchestrator.reporting.made_up import HOSTILE
from support.commands import gemm, kernel, write_pack

NAME = HOSTILE[6] + HOSTILE[1]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("it's $here")
    specimens = {specimen.name: collection.entry(specimen, "host") for specimen in collection.faulty("host")}
    entries = specimens["last_partial_column_unstored"] | {"name": NAME}, specimens["write_before_out"]
    manifest = muster.Manifest.load([write_pack(folder, *entries)])
    problems = [muster.Problem(m=40, n=37, k=8)]
    return muster_sweep.sweep(manifest, problems=problems, run=folder / "run", level="quick", workers=1)


def test_maps_show_the_faults(run):
    found = {result.name: result.findings[0].map for result in run.instances}
    column = found[NAME]
    assert (column.row_edges, column.column_edges, column.cells) == ((0, 40), (0, 36, 37), ("09",))
    assert column.tile == (16, 16) and column.case.startswith("m=40,n=37,") and column.stray is None
    assert (found["write_before_out"].stray, found["write_before_out"].cells) == ((0, -1), ("0",))


def test_a_files_suffix_chooses_its_format(run, tmp_path, capsys):
    for name in ("r.json", "r.XML", "r.md", "r.html", "r.log"):
        assert main(["report", str(run.folder), "-o", str(tmp_path / "new" / name)]) == 0
    files = {path.name: path.read_text() for path in (tmp_path / "new").iterdir()}
    assert json.loads(files["r.json"])["exit_status"] == 1
    assert ElementTree.fromstring(files["r.XML"]).get("failures") == "2"
    assert files["r.md"].startswith("## Muster") and files["r.html"].startswith("<!doctype html>")
    assert main(["report", str(run.folder)]) == 0 and capsys.readouterr().out == files["r.log"]
    assert main(["report", str(run.folder), "-o", str(run.folder / "run.sqlite")]) == 2


def test_a_reported_command_runs_in_a_shell_whatever_the_name(run, tmp_path):
    main(["report", str(run.folder), "-o", str(tmp_path / "r.csv")])
    with (tmp_path / "r.csv").open() as file:
        (command,) = (row["repro"] for row in csv.DictReader(file) if row["verdict"] == "unwritten")
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell = subprocess.run(["sh", "-c", command], cwd=tmp_path, env=os.environ | path, capture_output=True)
    assert shell.returncode == 1 and b"never written" in shell.stdout
    assert not (tmp_path / "owned").exists()


def test_a_command_spells_scalars_briefly_and_reruns_their_exact_values(run, tmp_path):
    instance = muster.Manifest.load([run.folder.with_name("test.yaml")]).get("write_before_out")
    alpha = float(np.float32(0.7))
    device = muster.Device(backend="host", index=0, name="a CPU", target="host", sm_count=1, memory=1)
    command = shlex.split(repro_command([], instance, device, Case(m=8, n=8, k=8, alpha=alpha, probe="real")))
    assert command[-1] == "m=8,n=8,k=8,alpha=0.7,probe=real"
    assert main([*command, "--save", str(tmp_path / "case.npz")]) == 1
    assert np.load(tmp_path / "case.npz")["alpha"].item() == alpha


def test_a_finding_spells_scalars_briefly():
    case = Case(alpha=float(np.float32(0.7)), beta=0.1234567890123)
    assert sizes_of(case) == "m=1 n=1 k=1 alpha=0.7 beta=0.1234567890123"


@pytest.mark.parametrize(
    ("binary", "repeats", "others", "start"),
    [
        ({"source": "k"}, 1, [], "env NVCC=nvcc CXX=g++ muster repro"),
        ("k", 1, [], "muster repro"),
        ("k", 1, ["LD_LIBRARY_PATH=/driver"], "env LD_LIBRARY_PATH=/driver muster repro"),
        ("k", 8, [], "env CXX=g++ muster repro"),
    ],
)
def test_a_command_sets_compilers_only_if_it_builds(tmp_path, binary, repeats, others, start):
    (tmp_path / "k").touch()
    (instance,) = muster.Manifest.load([write_pack(tmp_path, gemm(launch=[kernel(module=binary)]))])
    device = muster.Device(backend="host", index=0, name="a CPU", target="host", sm_count=1, memory=1)
    program = ["env", *others, "NVCC=nvcc", "CXX=g++", "muster"]
    assert repro_command(program, instance, device, Case(repeats=repeats)).startswith(start)


def test_a_run_compares_with_its_own_pack(run, capsys):
    pack = run.folder.with_name("test.yaml")
    assert main(["diff", str(pack), str(run.folder), "--check"]) == 0
    assert capsys.readouterr().out.endswith("no verdicts were compared\nNo regression: 2 unchanged\n")
    for instance in muster.Manifest.load([pack]):
        assert signature_of(record(instance)) == str(instance.signature)


def test_a_sweeps_summary_needs_nothing_heavy():
    script = (
        "import sys, muster_sweep.reporting.text; print({'numpy', 'jinja2', 'pytest'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
