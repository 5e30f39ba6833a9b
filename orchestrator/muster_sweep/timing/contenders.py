"""An instance in a bench run, and the factors of split_k at which it is worth timing."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from muster import Device, Instance, LoadError, Unsupported
from muster.launch.binding import Binder, accepted_values
from muster.model.parameters import runtime_parameters
from muster.model.problems import nominal_values
from muster_sweep.cases.contract import DataContract, data_contract
from muster_sweep.timing.results import RankingEntry, Role
from muster_sweep.verdicts import Verdict

_POWERS_OF_TWO = tuple(2**power for power in range(9))
#: The tile that is assumed of an instance that states none.
_DEFAULT_TILE = (64, 64, 16)
#: A device counts as full once a launch has this many blocks for each multiprocessor.
_BLOCKS_WHEN_FULL = 2
#: With this many blocks for each, so little of a GPU's last wave is idle that split-K gains nothing.
_BLOCKS_WHEN_SATURATED = 6
#: The verdict and reason of an instance whose files changed, so that nobody can say which code was timed.
CHANGED = Verdict.load_error, "its binary, or a library that it links to, changed during the run"


class Contender:
    """An instance in a bench run, and what the run has learnt about it so far."""

    def __init__(self, instance: Instance, role: Role, device: Device | None) -> None:
        self.instance, self.role, self.device = instance, role, device
        #: The instance as an executor takes it: with its sources built and without its Python functions.
        self.built = instance
        #: Once it is left out of the rest of the run, the verdict and reason that it gets on every problem.
        self.exclusion: tuple[Verdict, str] | None = None
        self.crashes = 0
        #: The files that it loads, and their fingerprint when it was built.
        self.files: Sequence[str] = ()
        self.fingerprint = ""

    @cached_property
    def parameters(self) -> frozenset[str]:
        return runtime_parameters(self.instance)

    @cached_property
    def contract(self) -> DataContract:
        return data_contract(self.instance)

    @cached_property
    def _binder(self) -> Binder:
        return Binder(self.instance)

    def entry(self, verdict: Verdict, **fields: Any) -> RankingEntry:
        instance = self.instance
        return RankingEntry(
            name=instance.name, pack=instance.pack, id=instance.id, role=self.role, verdict=verdict, **fields
        )

    def values_for(self, given: Mapping[str, Any], split_k: int) -> dict[str, Any]:
        """The sizes, scalars and split_k of its launch on packed operands. Raises Unsupported."""
        assert self.device
        computation = self.instance.computation
        if missing := [size for size in computation.operation.sizes if size not in given]:
            raise Unsupported(f"the problem gives no {' and no '.join(missing)}")
        if computation.groups and "groups" not in given:
            raise Unsupported("the problem gives no groups")
        values = accepted_values(self.instance, self.parameters, {**given, "split_k": split_k})
        with suppress(LoadError):  # Running it reports this.
            self._binder.bind(
                nominal_values(computation, values, self.device.sm_count, self.instance.signature.buffers)
            )
        return values

    def _blocks(self, given: Mapping[str, Any]) -> int:
        tile = self.instance.tile or _DEFAULT_TILE
        counts = (-(-given.get(size, 1) // step) for size, step in zip("mn", tile, strict=False))
        planes = 1 if self.instance.computation.shares_rows else given.get("groups", given.get("batch", 1))
        return int(planes * math.prod(counts))

    def fills_device(self, given: Mapping[str, Any], split_k: int) -> bool:
        assert self.device
        return self._blocks(given) * split_k >= _BLOCKS_WHEN_FULL * self.device.sm_count

    def split_factors(self, given: Mapping[str, Any], requested: Sequence[int]) -> list[int]:
        """The factors of split_k worth trying, from the least. Raises Unsupported if it can run none."""
        assert self.device
        wanted = sorted(requested) if requested and self.role != "baseline" else [1]
        if not requested and "split_k" in self.parameters:
            k_tiles = given.get("k", 1) // (self.instance.tile or _DEFAULT_TILE)[2]
            one_wave = max(self.device.sm_count // self._blocks(given), 1)
            wanted = sorted(factor for factor in {*_POWERS_OF_TWO, one_wave} if factor <= max(k_tiles, 2))
        supported, reasons = [], []
        for factor in wanted:
            try:
                self.values_for(given, factor)
                supported.append(factor)
            except Unsupported as reason:
                reasons.append(reason)
        if not supported:
            raise reasons[0]
        is_saturated = self._blocks(given) >= _BLOCKS_WHEN_SATURATED * self.device.sm_count
        if is_saturated and self.device.target != "host" and not requested:
            return supported[:1]
        return supported
