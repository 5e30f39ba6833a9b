"""The instances that `muster select` chooses, against cuBLAS and PyTorch, on one Hopper GPU.

    python benchmarks/selected.py FOLDER --plugin tiles --pack cutlass/pack.json

`muster bench` checks and times the providers' deterministic instances, and `muster select` saves the winners.
Each is then timed afresh, called through the selection on torch tensors, in turns with PyTorch. A winner
is held against the faster of torch.matmul and Muster's own cuBLAS instance. FOLDER keeps the runs.
"""

import math
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from threading import Thread

import muster
from muster.terminal import table
from muster_sweep.timing.bench_file import open_bench
from muster_sweep.timing.results import Ranking

SHAPES = {
    "f16": {
        "square 1024": (1024, 1024, 1024),
        "square 4096": (4096, 4096, 4096),
        "MLP up": (4096, 11008, 4096),
        "BERT MLP": (2048, 3072, 768),
        "decode": (16, 4096, 4096),
        "long k": (128, 128, 65536),
    },
    "bf16": {
        "square 2048": (2048, 2048, 2048),
        "square 8192": (8192, 8192, 8192),
        "QKV": (4096, 12288, 4096),
        "MLP down": (4096, 4096, 14336),
        "decode MLP": (16, 14336, 4096),
        "prefill": (512, 4096, 4096),
    },
}
#: Both are the plain product, since bench takes alpha as 1 and the beta of linear_combination as 0.
PLAIN = ("identity", "linear_combination")
FUSED, FUSED_SHAPE = "add_add_fastgelu", (4096, 4096, 4096)
ROUNDS, SAMPLE_SECONDS, MOST_LAUNCHES = 21, 0.002, 128

Shape = tuple[int, int, int]


def command(*arguments: object) -> None:
    result = subprocess.run(
        [sys.executable, "-m", "muster", *map(str, arguments)], stdout=subprocess.PIPE, text=True
    )
    print(result.stdout if result.returncode else result.stdout.splitlines()[-1], flush=True)
    if result.returncode > 1:
        sys.exit(result.returncode)


def bench(
    folder: Path, sources: list[str], dtype: str, epilogues: tuple[str, ...], shapes: list[Shape]
) -> Path:
    problems = folder.with_suffix(".csv")
    problems.write_text("m,n,k\n" + "".join(f"{m},{n},{k}\n" for m, n, k in shapes))
    filters = [
        f"--a={dtype}:row",
        f"--b={dtype}:col",
        f"--out={dtype}:row",
        "--acc=f32",
        "--target=sm_90",
        "--where=deterministic and not packing and groups == ''",
    ]
    command(
        "bench",
        "--run",
        folder,
        "--problems",
        problems,
        *sources,
        *filters,
        *(f"--epilogue={e}" for e in epilogues),
    )
    return folder


def leading(folder: Path, shape: Shape) -> Ranking:
    """The shape's ranking with the fastest winner, among those whose ds are matrices like the output."""

    def fits(ranking: Ranking) -> bool:
        types = dict(word.split("=", 1) for word in ranking.signature.split()[1:])
        is_usual = all(types[name] == types["out"] for name in types if name[0] == "d")
        return is_usual and tuple(ranking.given[size] for size in "mnk") == shape and bool(ranking.best)

    return min(filter(fits, open_bench(folder).rankings), key=lambda ranking: ranking.best.seconds)


def tensors(dtype: str, shape: Shape) -> list[tuple]:
    """Copies of a, b, d0, d1 and out, normal random, whose a, b and out alone fill the L2 three times."""
    import torch

    m, n, k = shape
    kind = {"f16": torch.float16, "bf16": torch.bfloat16}[dtype]
    count = math.ceil(3 * torch.cuda.get_device_properties().L2_cache_size / (2 * (m * k + n * k + m * n)))

    def normal(*sizes: int):
        return torch.randn(sizes, dtype=kind, device="cuda")

    return [(normal(m, k), normal(n, k).T, normal(m, n), normal(m, n), normal(m, n)) for _ in range(count)]


def in_turns(functions: list[Callable], copies: list[tuple], seconds: float) -> list[float]:
    """Each function's median time, from graphs. Their results must agree with the first one's."""
    import torch

    launches, graphs, expected = min(math.ceil(SAMPLE_SECONDS / seconds), MOST_LAUNCHES), [], None
    for function in functions:
        copies[0][-1].fill_(math.nan)
        result = function(*copies[0]).float()
        expected = result if expected is None else expected
        assert (result - expected).norm() < 0.01 * expected.norm()
        graphs.append(graph := torch.cuda.CUDAGraph())
        with torch.cuda.graph(graph):
            for launch in range(launches):
                function(*copies[launch % len(copies)])
    scratch = torch.empty(
        2 * torch.cuda.get_device_properties().L2_cache_size, dtype=torch.int8, device="cuda"
    )
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples: list[list[float]] = [[] for _ in functions]
    for turn in range(ROUNDS * len(functions)):
        index = (turn + turn // len(functions)) % len(functions)
        scratch.zero_()
        start.record()
        graphs[index].replay()
        stop.record()
        stop.synchronize()
        samples[index].append(start.elapsed_time(stop) / 1000 / launches)
    return list(map(statistics.median, samples))


def winner(path: Path, ranking: Ranking) -> Callable:
    epilogue = ranking.signature.rpartition("=")[2]
    selection = muster.Selection(path, epilogue=epilogue)
    count = {"identity": 0, "linear_combination": 1, FUSED: 2}[epilogue]
    scalars = {"beta": 0} if epilogue == "linear_combination" else {}
    return lambda a, b, d0, d1, out: selection(a, b, *(d0, d1)[:count], out=out, **scalars)


def describe(ranking: Ranking) -> str:
    best = ranking.best
    return best.label + f" split_k={best.split_k}" * (best.split_k > 1)


def compare(folder: Path) -> None:
    import torch

    path, manifest = folder / "selection.json", muster.Manifest.load(plugins=["cublas"])

    def matmul(a, b, d0, d1, out):
        return torch.matmul(a, b, out=out)

    def separately(a, b, d0, d1, out):
        return torch.nn.functional.gelu(a @ b + d0 + d1, approximate="tanh")

    rows, ratios = (
        [["shape", "dtype", "m×n×k", "torch us", "cuBLASLt us", "selected us", "ratio", "instance"]],
        [],
    )
    for dtype, shapes in SHAPES.items():
        blas = muster.Caller(manifest.get(f"cublas_identity_{dtype}_{dtype}_row_col_row"))
        for name, shape in shapes.items():
            ranking = leading(folder / dtype, shape)
            functions = [
                matmul,
                lambda a, b, d0, d1, out, blas=blas: blas(a, b, out=out),
                winner(path, ranking),
            ]
            times = in_turns(functions, tensors(dtype, shape), ranking.best.seconds)
            ratios.append(min(times[:2]) / times[2])
            figures = [*(f"{seconds * 1e6:.1f}" for seconds in times), f"{ratios[-1]:.2f}"]
            rows.append([name, dtype, "×".join(map(str, shape)), *figures, describe(ranking)])
    print(table(rows))
    print(f"Geometric mean: {statistics.geometric_mean(ratios):.3f}x cuBLAS")
    ranking = leading(folder / "fused", FUSED_SHAPE)
    apart, fused = in_turns(
        [separately, winner(path, ranking)], tensors("f16", FUSED_SHAPE), ranking.best.seconds
    )
    print(f"{FUSED}: {fused * 1e6:.1f} us by {describe(ranking)}")
    print(f"cuBLAS and PyTorch's separate operations: {apart * 1e6:.1f} us, so {apart / fused:.2f}x as fast")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")


def main(folder: Path, sources: list[str]) -> None:
    started = time.monotonic()
    folder.mkdir(parents=True, exist_ok=True)
    Thread(target=import_module, args=["torch"]).start()  # This takes seconds, and opens no device.
    runs = [bench(folder / dtype, sources, dtype, PLAIN, list(SHAPES[dtype].values())) for dtype in SHAPES]
    runs.append(bench(folder / "fused", sources, "f16", (FUSED,), [FUSED_SHAPE]))
    command("select", *runs, "-o", folder / "selection.json")
    compare(folder)
    print(f"{time.monotonic() - started:.0f} s in all")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:]) if len(sys.argv) > 1 else sys.exit(__doc__)
