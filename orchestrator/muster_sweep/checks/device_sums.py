"""Computing the reference's sums on the device."""

from collections import defaultdict
from collections.abc import Mapping

from muster import Context, Device
from muster.model.computation import Computation
from muster.model.tensors import Tensor
from muster_sweep.cases.dequantized import is_shifted
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Testbed
from muster_sweep.checks.c_structs import Packed, array_of, pack, size_of
from muster_sweep.checks.device_interface import BLOCK_TILE, PANEL, THREAD_TILE
from muster_sweep.checks.grids import grid_for
from muster_sweep.checks.memory import Arena, round_up

_MOST_KEPT = 12
#: With fewer outputs than this in a batch, panels would be mostly padding.
_FEW = 4
_WHOLE_AXIS = 2**32 - 1
_MISSING = Packed[interface.Values]()


def _factor(
    computation: Computation, factor: Tensor, values: Mapping[str, Packed[interface.Values]]
) -> Packed[interface.Factor]:
    parts, quantization = computation.parts_of(factor), factor.quantization
    own = {part: values[tensor.name] for part, tensor in parts.items()}
    rows, columns = (size or _WHOLE_AXIS for size in quantization.block_sizes) if quantization else (0, 0)
    described = interface.Factor(
        stored=values[factor.name],
        scale=own.get("scale", _MISSING),
        zero=own.get("zero", _MISSING),
        offset=own.get("offset", _MISSING),
        constant_zero=quantization.constant_zero if quantization else 0,
        block_rows=rows,
        block_columns=columns,
    )
    return pack(described)


class DeviceSums:
    """For each testbed, call `begin`, then fill its buffers, and then call `finish`."""

    def __init__(self, context: Context, device: Device, binary: str, stream: int, kept: int) -> None:
        """Up to `kept` bytes of one problem's sums are kept, for later testbeds with the same factors."""
        self._device, self._stream, self._kept = device, stream, kept
        self._panel_kernel = context.load(binary, "muster_panels")
        self._product_kernel = context.load(binary, "muster_product")
        self._shifted_kernel = context.load(binary, "muster_shifted_product")
        self._sum_kernel = context.load(binary, "muster_sum")
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._problem: tuple[object, ...] = ()
        self._known: dict[bytes, int] = {}

    def begin(
        self, testbed: Testbed, values: Mapping[str, Packed[interface.Values]]
    ) -> dict[str, tuple[int, bool]]:
        """For each factor whose fill also writes its panels: their address, and whether they hold rows."""
        computation, case = testbed.contract.computation, testbed.case
        self._testbed = testbed
        self._factors = [_factor(computation, factor, values) for factor in computation.factors]
        if (
            problem := (case.batch, case.m, case.n, case.k, computation.operation, computation.acc.parts)
        ) != self._problem:
            self._problem, self._known = problem, {}
        self._panels: list[int] = []
        is_product = len(computation.factors) == 2 and computation.acc.parts == 1
        if (
            not is_product
            or case.is_empty
            or case.m * case.n < _FEW
            or array_of(self._factors) in self._known
        ):
            return {}
        self._panels = [self._hold_panels("panels", axis) for axis in "mn"]
        return {
            factor.name: (self._panels[index], index == 0)
            for index, factor in enumerate(computation.factors)
            if _is_plain(factor)
        }

    def _hold_panels(self, kind: str, axis: str) -> int:
        case = self._testbed.case
        return self._arenas[f"{kind} along {axis}"].hold(
            round_up(case.size(axis), PANEL) * case.batch * case.k * 8
        )

    def finish(self) -> int:
        """The address of the sums."""
        if (factors := array_of(self._factors)) in self._known:
            return self._known[factors]
        case, parts, count = self._testbed.case, self._testbed.output.dtype.parts, len(self._known)
        size = case.batch * case.m * case.n * parts * size_of(interface.Sum)
        sums = self._arenas[f"sums {count}"].hold(size)
        if count < min(self._kept // max(size, 1), _MOST_KEPT):
            self._known[factors] = sums
        (self._multiply if self._panels else self._sum)(sums)
        return sums

    def _sum(self, sums: int) -> None:
        case, computation = self._testbed.case, self._testbed.contract.computation
        launch, threads = grid_for(self._device, case.batch * case.m * case.n)
        params = interface.SumParams(
            threads=threads,
            batch=case.batch,
            m=case.m,
            n=case.n,
            parts=computation.output.dtype.parts,
            depth=case.size(computation.operation.summed),
            factor_count=len(self._factors),
            factors=array_of(self._factors),
            sums=sums,
        )
        self._sum_kernel.launch(launch, pack(params), self._stream)

    def _multiply(self, sums: int) -> None:
        case, factors = self._testbed.case, self._testbed.contract.computation.factors
        magnitudes = [
            self._panels[index] if _is_plain(factor) else self._fill_panels(index, factor)
            for index, factor in enumerate(factors)
        ]
        outputs = case.batch * round_up(case.m, BLOCK_TILE) * round_up(case.n, BLOCK_TILE)
        launch, threads = grid_for(self._device, outputs // THREAD_TILE**2)
        params = interface.ProductParams(
            threads=threads,
            batch=case.batch,
            m=case.m,
            n=case.n,
            k=case.k,
            row_panels=self._panels[0],
            column_panels=self._panels[1],
            row_magnitudes=magnitudes[0],
            column_magnitudes=magnitudes[1],
            sums=sums,
        )
        kernel = self._product_kernel if magnitudes == self._panels else self._shifted_kernel
        kernel.launch(launch, pack(params), self._stream)

    def _fill_panels(self, index: int, factor: Tensor) -> int:
        """Return the address of panels whose absolute values are the factor's magnitudes."""
        case, axis = self._testbed.case, "mn"[index]
        magnitudes = self._hold_panels("magnitudes", axis) if is_shifted(factor) else 0
        launch, threads = grid_for(self._device, case.batch * case.size(axis) * case.k)
        params = interface.PanelParams(
            threads=threads,
            factor=self._factors[index],
            batch=case.batch,
            has_panels_of_rows=index == 0,
            panels=self._panels[index],
            magnitudes=magnitudes,
        )
        self._panel_kernel.launch(launch, pack(params), self._stream)
        return magnitudes or self._panels[index]


def _is_plain(factor: Tensor) -> bool:
    """Whether its panels hold just what it stores."""
    return factor.has_batches and not factor.quantization
