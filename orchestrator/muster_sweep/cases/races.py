"""The cases that provoke races and stream faults on a GPU: their shapes and their surroundings."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from muster import Instance
from muster.launch.launching import keeps_to_stream
from muster.model.computation import Computation
from muster.model.parameters import runtime_parameters
from muster.model.steps import KernelStep
from muster.model.targets import vendor_of
from muster_sweep.cases.candidate import Candidate
from muster_sweep.cases.case import Case

#: An instance that declares no tile is taken to have each of these.
_USUAL_TILES = ((32, 32, 16), (128, 128, 64))
_USUAL_STAGES = 4
#: The launches of a case at the default level, for the shapes that suit each of the surroundings.
_LAUNCHES = {
    "stale": {"ragged": 2, "short": 2},
    "scheduler": {
        "few": 8,
        "one_wave": 16,
        "many_short": 20,
        "many": 28,
        "many_full": 24,
        "long": 8,
        "split": 32,
    },
    "memory": {"one_wave": 6, "many_short": 8, "many": 13, "many_full": 8, "long": 12, "split": 80},
    "far": {"few": 3, "long": 2},
    "late": {"ragged": 3, "split": 3, "long": 2, "row": 2, "column": 2},
    "released": {"ragged": 3, "split": 3},
}
#: An instance that cannot split k has no blocks that wait for each other, and gets no more than these there.
_MOST_UNSPLIT = 8
_DEEP_FACTOR = 20
#: The launches in each of the surroundings, for a problem that the user names.
_NAMED_LAUNCHES = {"default": {"scheduler": 4, "late": 2}, "deep": dict.fromkeys(_LAUNCHES, 50)}
#: However small its tile is, a persistent kernel has several for each block in an output of this size.
_MANY_ELEMENTS = 1 << 20
#: Elements of the factors and the output.
_MOST_FAR = 1 << 22


def surroundings_of(instance: Instance) -> set[str]:
    """Those that can tell something about an instance."""
    if not (vendor := vendor_of(instance.target)):
        return set()
    found = set(_LAUNCHES)
    if vendor != "nvidia":
        found.remove("released")
    if any(step.arrays == "jax" for step in instance.functions):  # It would copy such arrays.
        found.remove("far")
    picks_stream = not all(isinstance(step, KernelStep) for step in instance.all_steps())
    if not picks_stream or not keeps_to_stream(instance, instance.launch, functions_do=True):
        found -= {"late", "released"}
    return found


def candidates(instance: Instance, sm_count: int, level: str) -> Iterator[Candidate]:
    tiles = [instance.tile] if instance.tile else _USUAL_TILES
    factor, allowed = _DEEP_FACTOR if level == "deep" else 1, surroundings_of(instance)
    for tile in tiles:
        shapes = _shapes(tile, instance.stages or _USUAL_STAGES, sm_count)
        for surroundings in (name for name in _LAUNCHES if name in allowed):
            for shape, launches in _LAUNCHES[surroundings].items():
                if shape == "split" and "split_k" not in runtime_parameters(instance):
                    launches = min(launches, _MOST_UNSPLIT)
                repeats = max(launches * factor // len(tiles), 2)
                yield replace(shapes[shape], surroundings=surroundings, repeats=repeats)


def _shapes(tile: tuple[int, ...], stages: int, sm_count: int) -> dict[str, Candidate]:
    tm, tn, tk = tile
    tk = tk if tk > 1 else _USUAL_TILES[0][2]
    full_pipeline, many = (stages + 2) * tk, _MANY_ELEMENTS / tm / tn

    def spanning(tiles: float, k: int, split_k: int = 1) -> Candidate:
        rows = math.ceil(math.sqrt(tiles))
        m, n = rows * tm, max(int(tiles / rows), 1) * tn
        return Candidate(m, n, k, split_k=split_k, probe="periodic-real", padding="none", place="end")

    ragged = Candidate(max(tm + 1, 17), max(tn + 3, 19), tk + tk // 2 + 1, poison="nan")
    return {
        "ragged": ragged,
        # A side stream that takes the edge of a larger problem ends with the rest, as if it had been joined.
        "row": replace(ragged, m=1),
        "column": replace(ragged, n=1),
        "short": Candidate(max(tm - 1, 1), max(tn - 1, 1), max(tk // 2 - 1, 1), batch=2, split_k=2),
        "few": spanning(4, 2 * tk),
        "one_wave": spanning(sm_count, full_pipeline),
        # A block's epilogue races with its next tile, in ways that depend on how long that tile takes.
        "many_short": spanning(max(6 * sm_count, many), tk),
        "many": spanning(max(4 * sm_count, many), 2 * tk),
        "many_full": spanning(2.5 * sm_count, 8 * tk),
        "long": spanning(9, 4 * full_pipeline),
        "split": spanning(sm_count / 4, 16 * tk, split_k=4),
    }


def is_too_far(case: Case, computation: Computation) -> bool:
    """Whether a case has more in far memory than is worth the time."""
    return case.surroundings == "far" and case.footprint(computation) > _MOST_FAR


def for_problem(case: Case, computation: Computation, level: str) -> Iterator[Case]:
    """A named problem's case, in each of the hostile surroundings."""
    for surroundings, launches in _NAMED_LAUNCHES.get(level, {}).items():
        if not is_too_far(hostile := replace(case, surroundings=surroundings, repeats=launches), computation):
            yield hostile
