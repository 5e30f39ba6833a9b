"""Real races and stream faults, which only a GPU has, beside their mended twins and other correct kernels.

The code of the modules is in races.cu, and that of the libraries in race_launchers.cu.
"""

from dataclasses import dataclass, field
from pathlib import Path

from end_to_end.faults.collection import Specimen

TARGET = "sm_90"
KERNELS = {"source": str(Path(__file__).with_name("races.cu"))}
LAUNCHERS = {"source": str(Path(__file__).with_name("race_launchers.cu"))}
TILES = "cdiv(m, 32) * cdiv(n, 32)"


@dataclass(frozen=True)
class Race(Specimen):
    only: str = TARGET
    work_limit: int | None = None
    step: dict = field(default_factory=dict)

    def entry(self, target):
        args = ["ptr a", "ptr b", "ptr out", "ptr workspace" if "workspace" in self.keys else "ptr 0"]
        args += ["i32 m", "i32 n", "i32 k", "i32 split_k" if "split" in self.keys else "i32 1"]
        step = {"symbol": self.name, **self.step, "args": args + self.step.get("args", [])}
        types = {"a": "f32:row", "b": "f32:col", "out": "f32:row", "acc": "f32"}
        common = {"name": self.name, "op": "gemm", "target": target, "tile": [32, 32, 32], **types}
        return common | self.keys | {"launch": [step]}


def module(name, verdicts="passed", grid=f"{TILES} * split_k", step=None, **keys):
    grid = grid if "split" in keys else grid.removesuffix(" * split_k")
    step = {"module": KERNELS, "grid": grid, "block": 256, **(step or {})}
    return Race(name, verdicts, keys=keys, step=step)


def library(name, says="", step=None, **keys):
    step = {"library": LAUNCHERS, "args": ["ptr stream"], **(step or {})}
    return Race(name, "nondeterministic" if says else "passed", says=says, keys=keys, step=step)


#: A race that a quiet device loses every time is simply wrong.
RACY = "nondeterministic wrong"
STREAM, DEPENDENT = "wrong stream", "dependent launch"
PERSISTENT = {"grid": f"min({TILES}, sm_count)"}
ATOMIC = {"split": "atomic"}
PARTIALS = {"split": "workspace", "workspace": f"4 * ({TILES} + split_k * m * n)"}
TICKETS = PARTIALS | {"zeroed": ["workspace"]}
SEMAPHORES = TICKETS | {"workspace": f"4 * {TILES}"}

FAULTY = {
    "Missing barrier": [
        module("no_barrier_after_multiply", RACY),
        module("no_barrier_between_tiles", RACY, **PERSISTENT),
    ],
    "Order of blocks": [
        module("first_slice_clears_output", RACY, **ATOMIC),
        module("last_slice_reduces", RACY, **TICKETS),
        module("lost_update", RACY, **ATOMIC, zeroed=["out"]),
    ],
    "Stale shared memory": [
        module("k_tail_of_b_not_cleared", RACY),
        module("shared_sums_not_cleared", RACY, **PERSISTENT),
    ],
    "Missing fence": [
        module("ticket_without_fence", RACY, **TICKETS),
        module("semaphore_without_fence", RACY, **SEMAPHORES),
    ],
    "Asynchronous copies": [
        module("one_copy_too_few_awaited", RACY, stages=3),
        module("last_copies_not_awaited", RACY, stages=3),
    ],
    "Default stream": [
        library("launch_on_default_stream", STREAM),
        library("reduction_on_default_stream", STREAM, **PARTIALS),
        library("output_cleared_on_default_stream", STREAM, **ATOMIC),
        library("counters_cleared_on_default_stream", STREAM, **PARTIALS),
    ],
    "Side stream": [
        library("side_stream_not_joined", STREAM),
        library("side_stream_not_forked", STREAM),
    ],
    "Dependent launch": [
        library("prefetch_before_waiting", DEPENDENT),
        library("dependent_never_waits", DEPENDENT),
    ],
}

MENDED = [
    module("tiled_gemm"),
    module("persistent_gemm", **PERSISTENT),
    module("promoting_gemm", **PERSISTENT),
    module("pipelined_gemm", stages=3),
    module("atomic_split_gemm", **ATOMIC, zeroed=["out"]),
    module("ticket_split_gemm", **TICKETS),
    module("serial_split_gemm", **SEMAPHORES),
    library("one_launch"),
    library("two_launches", **PARTIALS),
    library("clears_output", **ATOMIC),
    library("clears_counters", **PARTIALS),
    library("forks_and_joins"),
    library("dependent_launch"),
]

#: These need all of their blocks on the device at once, or cannot be captured in a graph.
DEMANDING = [
    module("grid_barrier_gemm", grid="4 * sm_count", step={"cooperative": True}, **TICKETS),
    module("clustered_gemm", grid=f"4 * {TILES}", step={"cluster": 4}),
    module("stream_k_gemm", grid="4 * sm_count", workspace="16 * sm_count * 1025", zeroed=["workspace"]),
    library("fills_device", **TICKETS),
    library("fills_device_cooperatively", **TICKETS),
    library("synchronises"),
    library("takes_no_stream", step={"symbol": "one_launch", "args": ["ptr 0"]}),
]

CORRECT = MENDED + DEMANDING
