import json
import subprocess
import sys

import pytest
import yaml

from muster import Manifest, MusterError, Operation, Problem, define, why_unsupported
from muster.cli.main import main
from muster.model.problems import parse_counts
from support.commands import Swept, gemm, kernel, muster, write_pack


@pytest.fixture
def pack(tmp_path):
    library = {"library": "none.so", "symbol": "run", "supports": "supports"}
    return write_pack(
        tmp_path,
        gemm("half_{tm}", a="f16:row", matrix={"tm": [64, 128]}, tile="tm, 64, 32", requires=["m % tm == 0"]),
        gemm(
            "biased", b="f32:row", ds=["f32:per_col"], epilogue="add_relu", target="sm_90", launch=[library]
        ),
        gemm("sum", op="reduce", b=None, acc="f64", target="gfx942", launch=[kernel(args=[])]),
    )


@pytest.fixture
def run(capsys, pack):
    def run(*arguments):
        status = main([*arguments, "--pack", str(pack)])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ([], "half_64 half_128 biased sum"),
        (["--name", "half_*8", "--name", "sum"], "half_128 sum"),
        (["--op", "Reduce"], "sum"),
        (["--target", "sm90,gfx*"], "biased sum"),
        (["--a", "half:row"], "half_64 half_128"),
        (["--b", "row", "--out", "f32"], "biased"),
        (["--acc", "double"], "sum"),
        (["--epilogue", "relu(acc + d0)"], "biased"),
        (["--where", "tile_m > 64 or op == 'reduce'"], "half_128 sum"),
        (["--where", "tm == 64"], "half_64"),
    ],
)
def test_filters_select(run, filters, names):
    assert [
        item["name"] for item in json.loads(run("list", "--format", "json", *filters)[1])
    ] == names.split()
    assert run("list", "--count", *filters)[1] == f"{len(names.split())}\n"


@pytest.mark.parametrize(
    ("asked", "targets"),
    [
        ("sm_86", "sm_80 compute_80"),
        ("sm_90", "sm_90 sm_90a compute_80 compute_90a"),
        ("sm_90a", "sm_90 sm_90a compute_80 compute_90a"),
        ("sm_100", "sm_100f sm_100a compute_80 compute_100"),
        ("sm_100f", "sm_100f compute_80 compute_100"),
        ("sm_103", "sm_100f compute_80 compute_100"),
        ("compute_100", "compute_100"),
        ("gfx90a", "gfx90a gfx90a:xnack-"),
        ("gfx90a:xnack-", "gfx90a gfx90a:xnack-"),
        ("gfx90a:xnack+", "gfx90a"),
        ("gfx942", "gfx9-4-generic"),
        ("gfx9-4-generic", "gfx9-4-generic"),
        ("sm_9*", "sm_90 sm_90a"),
    ],
)
def test_a_target_selects_what_runs_on_it(tmp_path, capsys, asked, targets):
    every = "sm_80 sm_90 sm_90a sm_100f sm_100a compute_80 compute_90a compute_100"
    every += " gfx90a gfx90a:xnack- gfx908 gfx9-4-generic"
    pack = write_pack(tmp_path, gemm("{t}", target="{t}", matrix={"t": every.split()}))
    assert main(["list", "--pack", str(pack), "--target", asked, "--format", "json"]) == 0
    assert [item["target"] for item in json.loads(capsys.readouterr().out)] == targets.split()


@pytest.mark.parametrize("name", ["no", "a: 1, #'\"[é", "1", "red\x1b[31m\nline"])
def test_what_show_prints_is_yaml_with_the_values_of_its_json(tmp_path, capsys, name):
    command = ["show", name, "--pack", str(write_pack(tmp_path, gemm(name, requires="cdiv(m, 2) > 1")))]
    assert main(command) == 0
    text = capsys.readouterr().out
    assert main([*command, "--format", "json"]) == 0
    shown, whole = yaml.safe_load(text), json.loads(capsys.readouterr().out)
    assert shown.pop("launch")[0].items() < whole["launch"][0].items()
    assert shown.items() < whole.items()
    assert (shown["name"], shown["requires"]) == (name, ["cdiv(m, 2) > 1"])
    assert "\x1b" not in text


def test_the_table_lines_up(run):
    assert run("list", "--name", "*e*", "--name", "sum")[1].splitlines() == [
        "NAME    PACK  OP      TARGET  A        B        DS           OUT      ACC  TILE  EPILOGUE",
        "biased  test  gemm    sm_90   f32:row  f32:row  f32:per_col  f32:row  f32  -     add_relu",
        "sum     test  reduce  gfx942  f32:row  -        -            f32:row  f64  -     identity",
    ]


def test_given_sizes_list_says_who_supports_them_and_why_not(run):
    lines = run("list", "--m", "64", "--n", "8", "--k", "8")[1].splitlines()
    assert [line.split("  ")[-1].strip() for line in lines[1:]] == [
        "yes",
        "no: requires m % tm == 0",
        "decided at run time",
        "yes",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["list", "--op", "gem"], "did you mean 'gemm'"),
        (["list", "--a", "f17"], "unknown dtype"),
        (["list", "--where", "tile_mm > 1"], "did you mean 'tile_m'"),
        (["list", "--m", "8:4"], "--m: '8:4'"),
        (["list", "--m", "1:9999", "--n", "1:9999"], "past the limit"),
        (["list", "--plugin", "tile"], "did you mean 'tiles'"),
        (["list", "--pack", "absent.yaml"], "absent.yaml: No such file"),
        (["show", "biassed"], "did you mean 'biased'"),
        (["sweep", "--suite", "nonesuch"], "unknown suite"),
        (["sweep", "--timeout", "nan"], "seconds above 0"),
        (["repro", "sum", "--case", "m=1,probe=rael"], "did you mean 'real'"),
    ],
)
def test_bad_usage_exits_with_2_and_its_cause(run, arguments, cause):
    status, out, err = run(*arguments)
    assert (status, out) == (2, "")
    assert cause in err


def test_sizes_take_cutlass_profilers_forms():
    assert parse_counts("8,72") == [8, 72]
    assert parse_counts("8:72:32, 3:4") == [8, 40, 72, 3, 4]


def test_names_from_a_pack_cannot_drive_the_terminal(tmp_path):
    listed = muster("list", "--pack", write_pack(tmp_path, gemm("a\x1b[2J\nb")))
    assert "a\\x1b[2J\\nb" in listed.stdout


def test_names_survive_a_terminal_that_cannot_show_them(tmp_path):
    listed = muster("list", "--pack", write_pack(tmp_path, gemm("é")), env={"PYTHONIOENCODING": "ascii"})
    assert "\\xe9" in listed.stdout


def test_listing_needs_no_compiler_and_imports_nothing_heavy(pack):
    code = "import sys; from muster.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", code, "list", "--pack", pack], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "half_64" in modules
    assert not {"numpy", "pytest", "cuda", "hip", "muster_host.compiler"}.intersection(modules)


def test_devices_lists_the_host_and_gives_a_reason_for_each_backend_without_one():
    found = json.loads(muster("devices", "--format", "json", env={"CUDA_VISIBLE_DEVICES": ""}).stdout)
    assert "host" in [device["target"] for device in found["devices"]]
    assert "NVIDIA driver" in found["unavailable"]["cuda"]


def test_a_built_pack_runs_elsewhere_with_no_compiler(tmp_path):
    assert muster("build", "--pack", write_pack(tmp_path, gemm()), "-o", tmp_path / "out").returncode == 0
    (tmp_path / "out").rename(tmp_path / "moved")
    env = {"CXX": "/no/compiler", "MUSTER_CACHE_DIR": str(tmp_path / "cache")}
    run = Swept(tmp_path, "--pack", tmp_path / "moved" / "pack.json", "--level", "quick", env=env)
    assert (run.status, run.verdicts) == (0, {"gemm": "passed"})


def test_a_precompiled_pack_is_swept_where_the_cache_cannot_be_written(tmp_path):
    assert muster("build", "--pack", write_pack(tmp_path, gemm()), "-o", tmp_path / "out").returncode == 0
    env = {"MUSTER_CACHE_DIR": str(tmp_path / "test.yaml" / "cache")}
    run = Swept(tmp_path, "--pack", tmp_path / "out" / "pack.json", "--level", "quick", env=env)
    assert (run.status, "slower NumPy checker" in run.text) == (0, True)


def test_a_source_that_does_not_compile_fails_with_the_compilers_words(tmp_path):
    (tmp_path / "bad.cpp").write_text("int x = undeclared_name;")
    pack = write_pack(tmp_path, gemm("bad", launch=[kernel(module={"source": "bad.cpp"})]), gemm())
    built = muster("build", "--pack", pack)
    assert (built.returncode, "undeclared_name" in built.stderr) == (1, True)
    run = Swept(tmp_path, "--pack", pack, "--level", "quick")
    assert (run.verdicts, "undeclared_name" in run.text) == ({"bad": "load_error", "gemm": "passed"}, True)


def test_the_build_cache_follows_included_files_and_is_shared_by_concurrent_builds(tmp_path):
    (tmp_path / "k.cpp").write_text('#include "k.h"\nint x = VALUE;')
    (tmp_path / "counting").write_text(
        f'#!/bin/sh\ncase "$*" in *" -o "*) echo >> {tmp_path}/log; esac\nexec c++ "$@"'
    )
    (tmp_path / "counting").chmod(0o755)
    pack = write_pack(tmp_path, gemm(launch=[kernel(module={"source": "k.cpp"})]))
    env = ["env", f"CXX={tmp_path}/counting", f"MUSTER_CACHE_DIR={tmp_path}/cache"]
    for value, compiles in ((1, 1), (2, 2), (1, 2)):
        (tmp_path / "k.h").write_text(f"#define VALUE {value}")
        builds = [
            subprocess.Popen([*env, sys.executable, "-m", "muster", "build", "--pack", pack])
            for _ in range(2)
        ]
        assert [build.wait() for build in builds] == [0, 0]
        assert len((tmp_path / "log").read_text()) == compiles


def test_a_killed_build_leaves_nothing_that_a_later_one_takes_for_finished(tmp_path):
    # While the marker exists, this compiler writes half a file and kills the build that started it.
    script = (
        f'for out; do :; done\nrm {tmp_path}/marker 2>/dev/null && echo half > "$out" && exec kill -9 $PPID'
    )
    (tmp_path / "dying").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec c++ "$@"\n{script}\nexec c++ "$@"'
    )
    (tmp_path / "dying").chmod(0o755)
    (tmp_path / "marker").touch()
    pack = write_pack(tmp_path, gemm())
    env = {"CXX": str(tmp_path / "dying"), "MUSTER_CACHE_DIR": str(tmp_path / "cache")}
    assert muster("build", "--pack", pack, env=env).returncode == -9
    assert Swept(tmp_path, "--pack", pack, "--level", "quick", "--checker", "numpy", env=env).status == 0
    assert not list((tmp_path / "cache").rglob("*.partial"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sweep", "sgemm"], "to select by name, write --name '*sgemm*'"),
        (["sweep", "--levl=quick"], "unknown option '--levl'; did you mean '--level'?"),
        (["report", "run", "page.html"], "unexpected argument 'page.html'\n"),
    ],
)
def test_a_stray_word_gets_its_own_commands_usage(capsys, arguments, cause):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    err = capsys.readouterr().err
    assert err.startswith(f"usage: muster {arguments[0]} ")
    assert cause in err


@pytest.mark.parametrize(
    ("option", "keys", "cause"),
    [
        ("--pack", {"epilogue": "add", "types": []}, "this is a suite, not a pack"),
        ("--pack", {"failures": []}, "this is a known-failure file, not a pack"),
        ("--suite", {"name": "p", "instances": [{}]}, "this is a pack, not a suite"),
        ("--known", {"Instances": []}, "this is a pack, not a known-failure file"),
    ],
)
def test_a_file_of_another_kind_is_named_as_such(run, tmp_path, option, keys, cause):
    (path := tmp_path / "other.yaml").write_text(yaml.safe_dump({"muster": 1, **keys}))
    status, _, err = run("sweep", option, str(path))
    assert status == 2
    assert cause in err


def test_a_folder_that_cannot_be_made_is_named_without_an_error_number(run, pack):
    assert run("sweep", "--run", str(pack)) == (2, "", f"muster: {pack}: a file is in the way\n")
    assert run("sweep", "--run", str(pack / "run")) == (2, "", f"muster: {pack}/run: Not a directory\n")


def test_an_instance_of_a_pack_that_was_not_named_gets_short_advice(capsys):
    assert main(["show", "mine"]) == 2
    err = capsys.readouterr().err
    assert "found only with --pack FILE" in err
    assert len(err) < 600


def test_in_python_one_path_or_name_stands_for_a_list_of_one(pack):
    assert len(Manifest.load(pack)) == len(Manifest.load(str(pack))) == 4
    assert {instance.plugin for instance in Manifest.load(plugins="tiles").select(op="epilogue")} == {"tiles"}


def test_define_takes_a_new_operation_itself():
    keys = gemm("mv")
    assert define(**keys | {"op": Operation("gemv", "mk,k->m")}).signature.operation.formula == "mk,k->m"
    with pytest.raises(MusterError, match="give `define` the Operation itself"):
        define(**keys | {"op": "gemv"})


def test_filters_take_an_instances_own_operand_and_pass_over_none(pack):
    manifest = Manifest.load(pack)
    chosen = manifest.select(a=manifest.get("half_64").signature.a, target=None)
    assert [instance.name for instance in chosen] == ["half_64", "half_128"]


@pytest.mark.parametrize("m", [-64, 1.5])
def test_a_size_that_cannot_be_is_not_supported(m):
    assert f"m is {m}, not a whole number" in why_unsupported(define(**gemm()), Problem(m=m, n=1, k=1))


@pytest.mark.parametrize(
    ("empty", "allowed"),
    [(None, ""), (False, ""), (True, "mnk"), ("K", "k"), ("n, m", "mn"), (["k", "m"], "mk")],
)
def test_a_size_of_0_is_supported_where_it_is_declared(empty, allowed):
    instance = define(**gemm(empty=empty))
    reasons = {
        name: why_unsupported(instance, Problem(**dict.fromkeys("mnk", 1) | {name: 0})) for name in "mnk"
    }
    assert reasons == {
        name: None if name in allowed else f"{name} is 0, which its `empty` does not allow" for name in "mnk"
    }


def test_adding_a_path_points_to_add_pack(pack):
    with pytest.raises(MusterError, match="see `add_pack`"):
        Manifest().add(pack)
