"""The backend against the real runtime. Each function that takes a context runs beside a simulated device."""

import ctypes
import mmap
import os
import struct
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
import pytest

import muster
from amd_rig.remote import SimulatedDevice
from muster.model import arguments
from muster.model.steps import Argument

ROW = muster.Launch((2, 1, 1), (64, 1, 1))


@pytest.fixture
def small(device, compile_for):
    return compile_for(device.target, "small.hip")


def fenced(context, data):
    """The address of a copy of `data`, which ends where the mapped memory does."""
    size = -(-len(data) // context.page_size) * context.page_size
    start = context.reserve(size + 2 * context.page_size) + context.page_size
    context.commit(start, size)
    context.write(start + size - len(data), data)
    return start + size - len(data)


def tripler(context, path, count, stream, launch=ROW):
    """A function that triples the floats 0..99, or more of them, and one that reads them."""
    address = fenced(context, np.arange(100, dtype="f4").tobytes())
    kernel, parameters = context.load(path, "scale"), struct.pack("<Qif", address, count, 3)
    return (
        lambda: kernel.launch(launch, parameters, stream),
        lambda: np.frombuffer(context.read(address, 400), "f4").tolist(),
    )


def triple(context, path, launch=ROW, count=100):
    run, read = tripler(context, path, count, context.create_stream(), launch)
    run()
    return read()


def copy(context, data):
    return context.read(fenced(context, data), len(data))


def copy_across_commits(context, data):
    start = context.reserve(3 * context.page_size)
    for page in (2, 0, 1):
        context.commit(start + page * context.page_size, context.page_size)
    context.write(start + 5, data)
    return context.read(start + 5, len(data))


@pytest.mark.parametrize("size", [0, 10_000])
def test_a_copy_may_be_empty_or_span_several_commits(device, size):
    data = np.random.default_rng(size).bytes(size)
    assert device.run(copy_across_commits, data) == data


@pytest.mark.parametrize("size", [1, 4099, 300_001])
def test_what_is_written_is_read_back(device, size):
    data = np.random.default_rng(size).bytes(size)
    assert device.run(copy, data) == data


@pytest.mark.parametrize("cooperative", [False, True])
def test_a_kernel_runs_with_its_hidden_arguments(device, small, cooperative):
    launch = muster.Launch(ROW.grid, ROW.block, cooperative=cooperative)
    assert device.run(triple, small, launch) == list(range(0, 300, 3))


def echo(context, path):
    kernel, out = context.load(path, "echo"), fenced(context, bytes(32))
    layout = arguments.layout(
        [Argument(t, "") for t in ("i8", "ptr", "i16", "f64", "i16")], kernel.parameters
    )
    kernel.launch(muster.Launch((1, 1, 1), (1, 1, 1)), layout.pack(-5, out, -300, 0.1, 7), 0)
    return struct.unpack("4d", context.read(out, 32))


def test_arguments_land_where_the_metadata_puts_them(device, small):
    assert device.run(echo, small) == (-5, -300, 0.1, 7)


def number(context, path):
    out = fenced(context, bytes(4 * 12 * 96))
    context.load(path, "number").launch(
        muster.Launch((3, 2, 2), (8, 4, 3), 4 * 96), struct.pack("<Q", out), 0
    )
    return np.frombuffer(context.read(out, 4 * 12 * 96), "i4")


def test_three_dimensions_and_dynamic_shared_memory_reach_the_kernel(device, small):
    assert (device.run(number, small).reshape(12, 96) == np.arange(12 * 96).reshape(12, 96)[:, ::-1]).all()


def triple_on_the_host(context, path):
    file = os.memfd_create("page")
    os.ftruncate(file, mmap.PAGESIZE)
    page = context.kept_page = mmap.mmap(file, mmap.PAGESIZE)
    page[:4] = struct.pack("f", 2)
    address = context.share(ctypes.addressof(ctypes.c_char.from_buffer(page)), mmap.PAGESIZE)
    context.load(path, "scale").launch(ROW, struct.pack("<Qif", address, 1, 3), 0)
    context.synchronize()
    return struct.unpack("f", page[:4])


def test_a_kernel_writes_to_a_shared_page(device, small):
    assert device.run(triple_on_the_host, small) == (6,)


def replay_twice(context, path):
    stream = context.create_stream()
    run, read = tripler(context, path, 100, stream)
    context.capture(stream, lambda: (run(), run()))
    replay = context.capture(stream, run)
    before = read()
    replay()
    replay()
    return before[1], read()[1]


def test_a_graph_runs_only_when_it_is_replayed(device, small):
    assert device.run(replay_twice, small) == (1, 9)


def capture_a_refused_launch(context, path):
    stream = context.create_stream()
    run, _ = tripler(context, path, 100, stream, muster.Launch((1, 1, 1), (512, 1, 1)))
    return context.capture(stream, run)


def test_a_refused_launch_gives_no_graph(device, small):
    assert device.run(capture_a_refused_launch, small) is None
    assert device.run(triple, small)[1] == 3


def time_a_launch(context, path):
    stream = context.create_stream()
    run, read = tripler(context, path, 100, stream)
    return context.time(stream, [run, run]), read()[1]


def test_events_time_a_launch(device, small):
    seconds, value = device.run(time_a_launch, small)
    assert [each > 0 for each in seconds] == [True, True]
    assert value == 9


def commit(context, gibibytes):
    address = context.reserve(gibibytes << 30)
    try:
        context.commit(address, gibibytes << 30)
    finally:
        context.release(address)


def test_memory_runs_out_and_comes_back_when_it_is_released(device):
    with pytest.raises(muster.OutOfMemory):
        device.run(commit, 9)
    with pytest.raises(muster.OutOfMemory, match="cannot reserve 1000000 GiB"):
        device.run(commit, 1_000_000)
    for _ in range(2):
        device.run(commit, 5)


def last_error(context):
    from hip import hip

    return hip.hipGetLastError()[0].name


@pytest.mark.parametrize(
    ("launch", "cause"),
    [
        (muster.Launch((1, 1, 1), (512, 1, 1)), "compiled for at most 256 threads"),
        (muster.Launch((1, 1, 1), (64, 1, 1), shared=70_000), "shared 70000"),
        (muster.Launch((2, 1, 1), (64, 1, 1), cluster=(2, 1, 1)), "clusters"),
        (muster.Launch((9999, 1, 1), (64, 1, 1), cooperative=True), "too many blocks"),
    ],
)
def test_a_refused_launch_says_why_and_leaves_no_trace(device, small, launch, cause):
    with pytest.raises(muster.LaunchError, match=cause):
        device.run(triple, small, launch)
    assert device.run(last_error) == "hipSuccess"
    assert device.run(triple, small)[1] == 3


def load(context, path, symbol):
    context.load(path, symbol)


def test_a_missing_symbol_lists_those_that_exist(device, small):
    with pytest.raises(muster.LoadError, match="no kernel 'scal'; it has scale, echo"):
        device.run(load, small, "scal")


@pytest.mark.parametrize("target", ["gfx90a", "gfx942:xnack+"])
def test_code_for_another_target_names_both(device, compile_for, target):
    with pytest.raises(muster.LoadError) as refusal:
        device.run(triple, compile_for(target, "small.hip"))
    assert f"holds {target} code, does not load on {device.target}" in str(refusal.value)


@pytest.mark.parametrize(("length", "cause"), [(2, "not an ELF file"), (1000, "truncated")])
def test_a_damaged_file_never_reaches_the_runtime(device, small, tmp_path, length, cause):
    (tmp_path / "cut.hsaco").write_bytes(Path(small).read_bytes()[:length])
    with pytest.raises(muster.LoadError, match=cause):
        device.run(triple, str(tmp_path / "cut.hsaco"))


@pytest.mark.parametrize("version", [None, 3])
def test_a_bundle_gives_each_device_its_own_code(device, compile_for, make_bundle, version):
    targets = ("gfx90a", "gfx942:xnack+", "gfx942:xnack-", "gfx1201")
    bundle = make_bundle({t: Path(compile_for(t, "small.hip")).read_bytes() for t in targets}, version)
    assert device.run(triple, str(bundle))[1] == 3


def test_a_bundle_without_the_device_says_what_it_has(device, make_bundle):
    with pytest.raises(muster.LoadError, match=f"no code for {device.target}.*; it has gfx90a, gfx1100"):
        device.run(triple, str(make_bundle({"gfx90a": b"a", "gfx1100": b"b"})))


@pytest.mark.slow
def test_one_element_past_the_end_aborts_the_process_as_on_hardware(device, small, capfd):
    with pytest.raises(BrokenProcessPool):
        SimulatedDevice(device.target).run(triple, small, ROW, 101)
    assert "Memory access fault by GPU node-1" in capfd.readouterr().err


def launch_strange(context, path):
    context.load(path, "strange").launch(ROW, b"", 0)
    context.synchronize()


@pytest.mark.slow
def test_the_rig_dies_of_an_unknown_opcode(device, small, capfd):
    with pytest.raises(BrokenProcessPool):
        SimulatedDevice(device.target).run(launch_strange, small)
    assert "unknown opcode in `s_ttracedata" in capfd.readouterr().err


def load_directly(context, path, waits):
    address = fenced(context, np.arange(128, dtype="i4").tobytes())
    context.load(path, "direct").launch(
        muster.Launch((1, 1, 1), (64, 1, 1)), struct.pack("<Qi", address, waits), 0
    )
    return np.frombuffer(context.read(address + 256, 256), "i4").tolist()


@pytest.mark.parametrize(("waits", "expected"), [(1, list(range(64))), (0, [-1] * 64)])
def test_on_the_rig_a_direct_load_lands_only_once_it_is_waited_for(simulated, compile_for, waits, expected):
    assert simulated["gfx942"].run(load_directly, compile_for("gfx942", "small.hip"), waits) == expected
