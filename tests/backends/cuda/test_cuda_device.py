"""The CUDA backend on an sm_90 GPU, with nvcc and Triton installed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.commands import ACME, Swept, build_acme, gemm, muster, repro_arguments, write_pack
from support.programs import need

pytestmark = pytest.mark.gpu
HERE = Path(__file__).parent
ARGS = ["ptr a", "ptr b", "ptr out", "i32 m", "i32 n", "i32 k"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    (nvcc,) = need("nvcc")
    folder = tmp_path_factory.mktemp("cuda")
    outputs = {
        "90.cubin": "-cubin -arch=sm_90",
        "80.cubin": "-cubin -arch=sm_80",
        "80.ptx": "-ptx -arch=compute_80",
        "80.fatbin": "-fatbin -gencode=arch=compute_80,code=[sm_80,compute_80]",
        "80-only.fatbin": "-fatbin -gencode=arch=compute_80,code=sm_80",
        "library.so": "-shared -Xcompiler=-fPIC -arch=sm_90",
    }
    commands = (
        [nvcc, *flags.split(), HERE / "launches.cu", "-o", folder / name] for name, flags in outputs.items()
    )
    assert [process.wait() for process in list(map(subprocess.Popen, commands))] == [0] * len(outputs)
    return folder


def on_gpu(name, module, symbol="plain", target="sm_90", step=None, **keys):
    launch = {"module": str(module), "symbol": symbol, "grid": 8, "block": 128, "args": ARGS} | (step or {})
    return gemm(name, target=target, launch=[launch], **keys)


def library(built, symbol, args):
    return gemm(
        symbol,
        target="sm_90",
        launch=[{"library": str(built / "library.so"), "symbol": symbol, "args": args}],
    )


def test_the_example_pack_runs_unchanged(tmp_path):
    run = Swept(tmp_path, "--pack", build_acme(tmp_path, with_cubin=True))
    assert (run.status, list(run.verdicts.values())) == (0, ["passed"] * 5), run.text


def test_every_kind_of_module_and_launch(tmp_path, built):
    cubin = built / "90.cubin"
    (tmp_path / "cut.cubin").write_bytes(cubin.read_bytes()[:3000])
    expected = {
        "passed": [
            on_gpu("cubin", cubin),
            on_gpu("ptx", built / "80.ptx", target="sm_80"),
            on_gpu("fatbin", built / "80.fatbin", target="sm_80"),
            on_gpu("shared", cubin, "large_shared", step={"shared": 100_004}),
            on_gpu("cluster", cubin, "in_pairs", step={"cluster": 2}),
            on_gpu("cooperative", cubin, "cooperating", step={"cooperative": True}),
            on_gpu("scalar", cubin, "scaled", step={"args": [*ARGS, "ptr alpha"]}, epilogue="alpha * acc"),
            library(built, "on_given_stream", [*ARGS, "ptr stream"]),
            library(built, "on_own_stream", ARGS),
        ],
        "no_device": [
            on_gpu("older", built / "80.cubin", target="sm_80"),
            on_gpu("older_fatbin", built / "80-only.fatbin", target="sm_80"),
        ],
        "wrong": [on_gpu("no_cluster", cubin, "in_pairs")],
        "crashed": [on_gpu("refused_launch", cubin, step={"block": "2048 + m"})],
        "load_error": [
            on_gpu("huge_block", cubin, step={"block": 2048}),
            on_gpu("mislabelled", built / "80.cubin"),
            on_gpu("misspelt", cubin, "plane"),
            on_gpu("truncated", tmp_path / "cut.cubin"),
            on_gpu("short_of_arguments", cubin, step={"args": ARGS[:5]}),
        ],
    }
    pack = write_pack(tmp_path, *(entry for entries in expected.values() for entry in entries))
    run = Swept(tmp_path, "--pack", pack, "--level", "quick")
    assert run.verdicts == {e["name"]: verdict for verdict, entries in expected.items() for e in entries}, (
        run.text
    )
    assert "holds sm_80 code" in run.results["mislabelled"]["reason"]


def test_an_illegal_address_and_a_spin_are_blamed_and_the_others_pass(tmp_path, built):
    names = ["plain", "illegal_address", "plain", "spins", "plain"]
    pack = write_pack(tmp_path, *(on_gpu(f"{s}{i}", built / "90.cubin", s) for i, s in enumerate(names)))
    sizes = ("--m", "8,72,136", "--n", 8, "--k", 8)
    run = Swept(tmp_path, "--pack", pack, *sizes, "--level", "quick", "--timeout", 3, "-j", 1)
    assert list(run.verdicts.values()) == ["passed", "crashed", "passed", "hung", "passed"], run.text
    assert [result["cases"] for result in run.results.values()] == [3, 3, 3, 2, 3]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in run.text

    repro = repro_arguments(run.results["illegal_address1"]["findings"][0]["repro"])
    command = [*need("compute-sanitizer"), sys.executable, "-m", "muster", *repro]
    watched = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert "Invalid __global__ write" in watched.stdout, watched.stdout + watched.stderr


def test_the_deep_level_replays_graphs(tmp_path, built):
    entries = [
        library(built, symbol, [*ARGS, "ptr stream"]) for symbol in ("on_given_stream", "counts_on_the_host")
    ]
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), "--level", "deep", "--m", 20, "--n", 20)
    assert run.verdicts == {"on_given_stream": "passed", "counts_on_the_host": "nondeterministic"}, run.text
    assert run.results["on_given_stream"]["not_run"] == 0
    assert "mode=graph" in run.text


def test_triton_cubins_pass_and_a_wrong_argument_is_explained(tmp_path):
    output = subprocess.run(
        [sys.executable, HERE / "triton_gemm.py", tmp_path], stdout=subprocess.PIPE, check=True
    )
    args = [*ARGS, "i32 ld_a", "i32 ld_b", "i32 ld_out", "ptr 0", "ptr 0"]

    def entry(name, built, args):
        step = {
            "grid": "cdiv(m, {}), cdiv(n, {})".format(*built["tile"]),
            "shared": built["shared"],
            "args": args,
        }
        types = {"a": "f16:row", "b": "f16:col", "out": "f16:row", "tile": built["tile"]}
        return on_gpu(name, built["module"], "matmul", "sm_90a", step, **types)

    cubins = json.loads(output.stdout)
    good = Swept(
        tmp_path, "--pack", write_pack(tmp_path, *(entry(f"t{i}", b, args) for i, b in enumerate(cubins)))
    )
    assert (good.status, list(good.verdicts.values())) == (0, ["passed"] * 3), good.text

    copies = [
        entry("wrong_type", cubins[0], [arg.replace("i32 ld_b", "i64 ld_b") for arg in args]),
        entry("wrong_value", cubins[0], [arg.replace("i32 k", "i32 min(k, n)") for arg in args]),
    ]
    bad = Swept(tmp_path, "--pack", write_pack(tmp_path, *copies, name="bad"))
    assert (bad.status, bad.verdicts) == (1, {"wrong_type": "load_error", "wrong_value": "wrong"}), bad.text
    assert "argument 8 (i64 ld_b) does not fit parameter 8 of 4 bytes" in bad.text
    finding = bad.results["wrong_value"]["findings"][0]
    assert finding["case"].startswith("m=1,n=1,k=2")
    assert muster(*repro_arguments(finding["repro"])).returncode == 1


def test_typed_tuples_run_under_plain_pytest(pytester):
    build_acme(pytester.path, with_cubin=True)
    suite = (ACME / "acme_kernels" / "acme_layers.muster.yaml").read_text()
    (pytester.path / "acme.muster.yaml").write_text(suite.replace("plugins: [acme]", "packs: [pack.yaml]"))
    pytester.runpytest_subprocess("-n", "2").assert_outcomes(passed=5)


def test_discovery_respects_cuda_visible_devices_and_imports_no_bindings():
    code = (
        "import sys, muster_cuda as c; print(c.CudaBackend().devices()[0], 'cuda.pathfinder' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"cuda:0 False\n"
    assert "CUDA_ERROR_NO_DEVICE" in muster("devices", env={"CUDA_VISIBLE_DEVICES": ""}).stdout
