"""Calling instances on PyTorch's tensors, on an sm_90 GPU."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster
from support import callable
from support.commands import ROOT, gemm
from support.programs import need

pytestmark = pytest.mark.gpu
BACKEND_TESTS = ROOT / "tests" / "backends" / "cuda"
ARGS = ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k"]


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="these tests call kernels on PyTorch's tensors")


@pytest.fixture(scope="module")
def callers(tmp_path_factory):
    library = tmp_path_factory.mktemp("torch") / "library.so"
    flags = ["-shared", "-Xcompiler=-fPIC", "-arch=sm_90"]
    subprocess.run([*need("nvcc"), *flags, BACKEND_TESTS / "launches.cu", "-o", library], check=True)
    maps = [f"tensormap {name}, box(32, 32, 1), swizzle(128)" for name in "ab"]
    steps = {
        "library": {"library": str(library), "symbol": "on_given_stream", "args": [*ARGS, "ptr stream"]},
        "own_stream": {"library": str(library), "symbol": "on_own_stream", "args": ARGS},
        "tma": {
            "module": {"source": str(BACKEND_TESTS / "tma.cu")},
            "symbol": "tma_gemm",
            "grid": "cdiv(n, 32), cdiv(m, 32), batch",
            "block": "32, 32",
            "args": ["ptr out", *maps, *ARGS[3:], "i64 ld_out", "i64 stride_out"],
        },
    }
    others = {
        name: muster.define(**gemm(name, target="sm_90", launch=[step])) for name, step in steps.items()
    }
    return callable.callers("sm_90") | {name: muster.Caller(instance) for name, instance in others.items()}


def operands(torch, m=8):
    a, b = (torch.randint(-3, 4, (rows, 16), device="cuda").float() for rows in (m, 12))
    return a, b.T, torch.full((m, 12), 99.0, device="cuda")


def is_product(a, b, out, alpha=1):
    return bool((out.cpu() == alpha * a.cpu() @ b.cpu()).all())


class Plain:
    """A tensor that is known only through `__dlpack__`."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **keywords):
        return self.tensor.__dlpack__(**keywords)


@pytest.mark.parametrize("kind", [*callable.KINDS, "library", "tma"])
def test_even_the_first_call_can_be_captured(torch, callers, kind):
    (a, b, out), graph = operands(torch), torch.cuda.CUDAGraph()
    alpha = 3 if kind in callable.KINDS else 1
    with torch.cuda.graph(graph):
        for _ in range(2):
            callers[kind](a, b, out=out, alpha=alpha)
    assert bool((out == 99).all())
    for _ in range(3):
        a.add_(1)
        graph.replay()
        assert is_product(a, b, out, alpha)


@pytest.mark.parametrize("kind", [*callable.KINDS, "library", "own_stream", "tma"])
def test_calls_keep_their_order_on_the_current_stream(torch, callers, kind):
    calls = [operands(torch, m) for m in (8, 8, 8, 40)]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for a, b, out in calls:
            torch.cuda._sleep(20_000_000)
            a.add_(1)
            callers[kind](a, b, out=out)
        assert [is_product(*call) for call in calls] == [True] * 4


def test_any_dlpack_tensor_runs_on_a_given_stream(torch, callers):
    (a, b, _), stream = operands(torch), torch.cuda.Stream()
    whole = torch.full((8, 16), 99.0, device="cuda")
    torch.cuda._sleep(20_000_000)
    a.add_(1)
    callers["zeroed_out"](Plain(a), Plain(b), out=Plain(whole[:, :12]), stream=stream)
    stream.synchronize()
    assert is_product(a, b, whole[:, :12])
    assert bool((whole[:, 12:] == 99).all())


def test_a_thread_without_a_context_borrows_the_primary_one(torch, callers):
    from cuda.bindings import driver

    a, b, out = operands(torch)

    def call():
        callers["two_steps"](a, b, out=out, stream=0)
        return int(driver.cuCtxGetCurrent()[1])

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(call).result() == 0
    assert is_product(a, b, out)


def test_what_cannot_run_is_refused(torch, callers):
    a, b, out = operands(torch)
    for inputs, cause in {
        (a.cpu(), b): "input 1 is on host:0, and out on cuda:0",
        (a.bfloat16(), b): "a is bfloat16, and must be float32",
        (a.to(torch.float8_e4m3fn), b): "a is float8_e4m3fn",
        (a, b.contiguous()): "must be f32:col",
        (a.cfloat().conj(), b): "conjugate",
        (a.to("meta"), b): "was not exported",
    }.items():
        with pytest.raises(muster.Unsupported, match=cause):
            callers["plain"](*inputs, out=out)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        out.zero_()
        with pytest.raises(muster.Unsupported, match="cannot be captured"):
            callers["own_stream"](a, b, out=out)


def test_tensors_on_the_cpu_go_to_the_host(torch):
    a, b, out = (tensor.cpu() for tensor in operands(torch))
    assert is_product(a, b, callable.callers("host")["plain"](a, b, out=out))


def test_a_tensor_whose_memory_is_not_its_value_is_refused(torch, callers):
    a, b, out = operands(torch)
    callers["plain"](a, b, out=out)
    freed = torch.cat([a, a])
    halves = freed[:8], freed[8:]
    freed.untyped_storage().resize_(0)
    for bad, cause in zip((*halves, torch._neg_view(a)), ("null", "null", "negated"), strict=True):
        with pytest.raises(muster.Unsupported, match=cause):
            callers["plain"](bad, b, out=out)


def test_autograd_never_uses_what_a_call_overwrote(torch, callers):
    a, b, out = operands(torch)
    with pytest.raises(muster.Unsupported, match="out requires grad"):
        callers["plain"](a, b, out=out.clone().requires_grad_())
    loss = (torch.ones_like(out, requires_grad=True) * out).sum()
    assert is_product(a, b, callers["plain"](torch.nn.Parameter(a), b, out=out))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("kind", ["plain", "two_steps"])
def test_a_call_keeps_its_place_on_the_streams_of_two_libraries(torch, callers, kind):
    cupy = pytest.importorskip("cupy", reason="it mixes CuPy's arrays with PyTorch's")
    a, b, out = operands(torch)
    theirs, first = cupy.zeros((8, 12), "f4"), a.clone()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as other:
        for slow in (torch.cuda.current_stream(), torch.cuda.ExternalStream(other.ptr)) * 2:
            a.zero_()
            torch.cuda.synchronize()
            with torch.cuda.stream(slow):
                torch.cuda._sleep(100_000_000)
            a.copy_(first)
            callers[kind](a, b, out=theirs)
            a.zero_()
            torch.cuda.synchronize()
            assert is_product(first, b, torch.tensor(theirs.get()))
        for _ in range(2):
            late = cupy.zeros((8, 16), "f4")
            with torch.cuda.stream(torch.cuda.ExternalStream(other.ptr)):
                torch.cuda._sleep(100_000_000)
            late += 1
            assert is_product(torch.ones(8, 16), b, callers[kind](late, b, out=out))


def test_a_call_is_finished_for_a_library_that_does_not_tell_its_stream(torch, callers):
    a, b, out = operands(torch)
    for _ in range(2):
        torch.cuda._sleep(100_000_000)
        callers["plain"](a, b, out=Plain(out))
        assert torch.cuda.default_stream().query()


def test_a_graph_takes_another_librarys_input_but_not_its_out(torch, callers):
    cupy = pytest.importorskip("cupy", reason="it mixes CuPy's arrays with PyTorch's")
    (a, b, out), graph = operands(torch), torch.cuda.CUDAGraph()
    weight, theirs = cupy.ones((8, 16), "f4"), cupy.zeros((8, 12), "f4")
    with torch.cuda.graph(graph):
        callers["plain"](weight, b, out=out)
        with pytest.raises(muster.Unsupported, match="would be left out"):
            callers["plain"](a, b, out=theirs)
    graph.replay()
    assert is_product(torch.ones(8, 16), b, out)


def test_an_array_of_jax_is_an_input_and_never_out(torch, callers, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy", reason="it calls a kernel on JAX's arrays")
    a, b, out = operands(torch)
    assert is_product(torch.ones(8, 16), b, callers["plain"](jnp.ones((8, 16)), b, out=out))
    with pytest.raises(muster.Unsupported, match="out is immutable"):
        callers["plain"](a, b, out=jnp.zeros((8, 12)))
