"""cuBLAS as a provider and as the baseline."""

import functools

import pytest

from muster import Manifest
from muster.model.problems import nominal_values
from muster_cublas import catalogue, matmul
from support.commands import Swept, muster


def test_its_instances_are_distinct_and_opt_in():
    instances = list(catalogue.instances())
    assert len({instance.id for instance in instances}) == len(instances) > 100
    assert not [instance for instance in Manifest.load(plugins=["host"]) if instance.plugin == "cublas"]


@pytest.mark.parametrize(
    ("layouts", "transposed", "shapes"),
    [
        ("col_col_col", (False, False), [(2, 5, 2), (5, 3, 5), (2, 3, 2)]),
        ("row_col_col", (True, False), [(5, 2, 5), (5, 3, 5), (2, 3, 2)]),
        ("row_row_row", (False, False), [(3, 5, 3), (5, 2, 5), (3, 2, 3)]),
        ("row_col_row", (True, False), [(5, 3, 5), (5, 2, 5), (3, 2, 3)]),
        ("col_row_row", (False, True), [(3, 5, 3), (2, 5, 2), (3, 2, 3)]),
    ],
)
def test_operands_are_described_to_cublas_in_columns(monkeypatch, layouts, transposed, shapes):
    seen = []
    monkeypatch.setattr(matmul, "_choose", lambda *arguments: seen.extend(arguments) or range(6))
    monkeypatch.setattr(matmul, "_call", lambda *arguments: None)
    monkeypatch.setattr(matmul, "_handle", lambda context: None)
    monkeypatch.setattr(matmul, "_current_context", lambda: 1)
    instance = next(i for i in catalogue.instances() if i.name == f"cublas_identity_f16_f16_{layouts}")
    instance.launch[0].function(fast=0, **nominal_values(instance.computation, {"m": 2, "n": 3, "k": 5}, 1))
    a, b, _, out = (matrix[1:4] for matrix in seen[-4:])
    assert (seen[3], [a, b, out]) == (transposed, shapes)


def test_each_device_has_its_own_handle_and_its_own_choice_of_kernel(monkeypatch):
    calls, current = [], []

    def call(function, *arguments):
        if function == "Create":
            arguments[0]._obj.value = current[-1]
        elif function == "MatmulAlgoGetHeuristic":
            arguments[-1]._obj.value = 1
        if function in ("Matmul", "MatmulAlgoGetHeuristic"):
            calls.append((function.removeprefix("MatmulAlgoGet"), arguments[0].value))

    monkeypatch.setattr(matmul, "_call", call)
    monkeypatch.setattr(matmul, "_current_context", lambda: current[-1])
    for name in ("_handle", "_choose"):
        monkeypatch.setattr(matmul, name, functools.cache(getattr(matmul, name).__wrapped__))
    instance = next(catalogue.instances())
    for context in (1, 2, 1):
        current.append(context)
        instance.launch[0].function(
            fast=0, **nominal_values(instance.computation, {"m": 2, "n": 3, "k": 5}, 1)
        )
    assert calls == [("Heuristic", 1), ("Matmul", 1), ("Heuristic", 2), ("Matmul", 2), ("Matmul", 1)]


@pytest.mark.gpu
def test_cublas_passes_in_every_type_and_layout(tmp_path):
    names = ("*_f16_f16_*", "*_row_col_row", "*_row_col_col_fast")
    run = Swept(tmp_path, "--plugin", "cublas", "--level", "quick", *(f"--name={name}" for name in names))
    assert (run.status, set(run.verdicts.values())) == (0, {"passed"}), run.text
    assert len(run.verdicts) == 42


@pytest.mark.gpu
def test_a_gpu_run_stands_beside_cublas_and_selects_another_instance(tmp_path, benched):
    filters = ("--a", "f16:row", "--b", "f16:col", "--out", "f16:row", "--epilogue", "identity")
    run = benched(
        tmp_path, "--plugin", "tiles", "--target", "sm_90", *filters, "--m", 64, "--n", 256, "--k", 4096
    )
    (ranking,) = run.run.rankings
    assert (run.status, ranking.baseline.pack, ranking.best.pack) == (0, "cublas", "tiles"), run.text
    assert {entry.method for entry in ranking.entries if entry.samples} == {"graph"}
    assert max(entry.split_k for entry in ranking.entries if entry.samples) > 2
    assert ranking.best.name in muster("select", run.folder, "-o", tmp_path / "best.json").stdout
