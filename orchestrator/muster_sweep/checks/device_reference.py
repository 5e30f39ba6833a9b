"""Filling a testbed's buffers on the device, and computing the limits of its outputs there."""

import itertools
from collections import defaultdict
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from muster import Context, Layout
from muster.model.outputs import Reduction
from muster.model.tensors import Geometry, Tensor, element_count
from muster_sweep.checks import device_interface as interface
from muster_sweep.checks.buffers import Buffer, Testbed
from muster_sweep.checks.c_structs import Packed, array_of, pack, size_of
from muster_sweep.checks.device_interface import CHUNK
from muster_sweep.checks.device_records import (
    combining,
    digits_of,
    format_of,
    placement_of,
    program_of,
    values_of,
)
from muster_sweep.checks.device_sums import DeviceSums
from muster_sweep.checks.grids import Grids
from muster_sweep.checks.memory import Arena

_PARTIAL_SIZE = size_of(interface.Partial)


class Prepared(Struct, frozen=True):
    #: Both are in the order of `Testbed.guarded`.
    outputs: list[interface.Output]
    windows: list[interface.DeviceWindow]


class DeviceReference:
    def __init__(self, context: Context, grids: Grids, binary: str, kept: int) -> None:
        """Up to `kept` bytes of one problem's products are kept, for later testbeds with the same factors."""
        self._context, self._launch = context, grids.launch
        self._sums = DeviceSums(context, grids, binary, kept)
        self._fill_kernel = context.load(binary, "muster_fill")
        self._expect_kernel = context.load(binary, "muster_expect")
        self._combine_kernel = context.load(binary, "muster_combine")
        self._conclude_kernel = context.load(binary, "muster_conclude")
        self._arenas: dict[str, Arena] = defaultdict(lambda: Arena(context))
        self._judged = self._arenas["judged"].hold(8)
        context.write(self._judged, bytes(8))
        self._testbed_number = 0
        #: The address of a private copy of each of the present testbed's tables.
        self._tables: dict[str, int] = {}

    def prepare(self, testbed: Testbed) -> Prepared:
        self._upload_tables(testbed)
        values = {name: values_of(buffer) for name, buffer in testbed.buffers.items()}
        panels = self._sums.begin(testbed, values, self._tables.get("group_ids", 0))
        windows = [
            self._fill(testbed.buffers[name], name, values[name], *panels.get(name, (0, False)))
            for name in testbed.guarded
        ]
        sums = self._sums.finish()
        self._testbed_number += 1
        outputs = [self._expect(testbed, own, values, sums) for own in testbed.contract.computation.outputs]
        return Prepared(outputs, windows)

    def _upload_tables(self, testbed: Testbed) -> None:
        self._tables = {}
        if tables := {t.name: testbed.buffers[t.name].data for t in testbed.contract.computation.tables}:
            start = self._arenas["tables"].hold(len(data := b"".join(tables.values())))
            self._context.write(start, data)
            self._tables = dict(
                zip(tables, itertools.accumulate(map(len, tables.values()), initial=start), strict=False)
            )

    def _expect(
        self, testbed: Testbed, tensor: Tensor, values: Mapping[str, Packed[interface.Values]], sums: int
    ) -> interface.Output:
        computation, case, out = testbed.contract.computation, testbed.case, testbed.buffers[tensor.name]
        planes, rows, columns = testbed.result_shape
        output = interface.Output(
            format=format_of(out.dtype),
            limits=self._arenas[f"limits of {tensor.name}"].hold(out.numbers * size_of(interface.Limits)),
            judged=self._judged,
            testbed_number=self._testbed_number,
            candidates=self._sums.candidates if computation.is_partition_index(tensor) else 0,
            remembered=0,
        )
        placement, numbers, partials = placement_of(out.geometry, out.lead, out.dtype.parts), out.numbers, 0
        if tensor.is_broadcast:
            results = Geometry(planes, rows, columns, True, columns, rows * columns)
            placement, numbers = placement_of(results), element_count(results)
            partials = self._arenas["partials"].hold(numbers * _PARTIAL_SIZE)
        self._launch(
            self._expect_kernel,
            numbers,
            interface.ExpectParams(
                output=pack(output),
                placement=placement,
                numbers=numbers,
                sums=sums,
                step=2 if computation.gate == "interleaved" else 1,
                gate={"halves": columns, "interleaved": 1, None: 0}[computation.gate],
                sum_columns=columns * computation.sums_per_result,
                group_ids=self._tables.get("group_ids", 0),
                combining=combining(computation.reduction),
                depth=case.size(computation.operation.summed),
                is_judged_anyway=not testbed.has_results,
                keeps_non_finite=testbed.bound.keeps_non_finite and not tensor.value,
                result_format=Packed() if computation.output.value else format_of(computation.output.dtype),
                partials=partials,
                statistic=combining(tensor.reduction or Reduction.sum),
                scalars=array_of(
                    pack(interface.Complex(real=z.real, imag=z.imag)) for z in (case.alpha, case.beta)
                ),
                epilogue_inputs=array_of([values[own.name] for own in computation.epilogue_inputs]),
                bound=pack(testbed.bound),
                program=program_of(computation, tensor, case.beta != 0),
            ),
        )
        return self._conclude(testbed, tensor, output, partials) if partials else output

    def _conclude(
        self, testbed: Testbed, tensor: Tensor, output: interface.Output, partials: int
    ) -> interface.Output:
        """Combine a statistic's values in a tree, and give its elements their limits."""
        out, reduction = testbed.buffers[tensor.name], tensor.reduction or Reduction.sum
        lines = level = self._lines(testbed, tensor, partials)
        depths = itertools.count()
        while level is lines or level.count > 1:
            chunks = max(-(-level.count // CHUNK), 1)
            combined = self._arenas[f"partials {next(depths)}"].hold(lines.elements * chunks * _PARTIAL_SIZE)
            params = interface.CombineParams(
                lines=pack(level), statistic=combining(reduction), combined=combined
            )
            self._launch(self._combine_kernel, lines.elements * chunks, params)
            steps = {"plane_step": lines.per_plane * chunks, "element_step": chunks, "value_step": 1}
            level = replace(lines, partials=combined, count=chunks, group_ids=0, **steps)
        places = lines.elements * lines.count * reduction.is_index
        if reduction.is_index:
            output = replace(output, candidates=self._arenas[f"candidates of {tensor.name}"].hold(4 * places))
        self._launch(
            self._conclude_kernel,
            max(out.numbers, places),
            interface.ConcludeParams(
                output=pack(output),
                placement=placement_of(out.geometry, out.lead),
                numbers=out.numbers,
                lines=pack(lines),
                combined=level.partials,
                statistic=combining(reduction),
                is_judged_anyway=not testbed.has_results,
                bound=pack(testbed.bound),
            ),
        )
        return output

    def _lines(self, testbed: Testbed, tensor: Tensor, partials: int) -> interface.Lines:
        (_, rows, columns), (planes, *sizes) = testbed.result_shape, testbed.buffers[tensor.name].shape
        count, element_step, value_step = {
            Layout.per_row: (columns, columns, 1),
            Layout.per_col: (rows, 1, columns),
            Layout.scalar: (rows * columns, 0, 1),
        }[tensor.layout]
        is_by_group = testbed.contract.computation.shares_rows and tensor.has_batches
        return interface.Lines(
            partials=partials,
            elements=planes * sizes[0] * sizes[1],
            per_plane=sizes[0] * sizes[1],
            count=count,
            plane_step=0 if is_by_group else rows * columns,
            element_step=element_step,
            value_step=value_step,
            group_ids=self._tables["group_ids"] if is_by_group else 0,
            per_row=columns if tensor.layout is Layout.scalar else 1,
        )

    def _fill(
        self, buffer: Buffer, name: str, values: Packed[interface.Values], panels: int, of_rows: bool
    ) -> interface.DeviceWindow:
        """Fill a buffer, and a copy of it that is kept under a name."""
        window = buffer.window
        in_words = interface.DeviceWindow(
            live=window.address,
            image=self._arenas[f"image of {name}"].hold(window.size),
            words=window.size // 8,
            span=window.span // 8,
            gap=window.gap // 8,
        )
        self._launch(
            self._fill_kernel,
            in_words.words,
            interface.FillParams(
                format=format_of(buffer.dtype),
                values=values,
                placement=placement_of(buffer.geometry, buffer.lead, buffer.dtype.parts),
                window=pack(in_words),
                has_values=buffer.fill is not None,
                constant=buffer.constant,
                padding=buffer.padding,
                panels=panels,
                has_panels_of_rows=of_rows,
                rows=buffer.shape[1],
                columns=buffer.shape[2],
                digit_count=len(buffer.digits),
                digits=digits_of(buffer.digits),
                data=self._tables.get(name, 0),
                group_ids=self._tables["group_ids"] if buffer.is_masked else 0,
            ),
        )
        return in_words
