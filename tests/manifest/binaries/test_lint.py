import json
from pathlib import Path

import pytest

import muster
from manifest.binaries.containers import bundle, fatbin
from muster.cli.main import main
from muster.launch.linting import Linter
from support.commands import Swept, gemm, kernel, write_pack

ARGS = ["ptr out", "i32 m", "i32 n", "i32 k", "f64 alpha"]


def entry(target, module, name="gemm", **keys):
    step = {"module": str(module), "symbol": "staged", "block": 256, "args": ARGS}
    return gemm(name, target=target, let={"warps": 9}, launch=[step | keys])


def on_load(call):
    includes = "#include <fcntl.h>\n#include <stdlib.h>\n"
    return f"{includes}__attribute__((constructor)) void start(void) {{ {call}; }}"


@pytest.fixture
def lint(cli, tmp_path):
    """The exit status, and the findings' messages."""

    def lint(*entries):
        status, output, _ = cli("lint", write_pack(tmp_path, *entries), "--format", "json")
        return status, "\n".join(finding["message"] for finding in json.loads(output)["findings"])

    return lint


def refusal(keys, device_target):
    """What a sweep on such a device would refuse an instance for."""
    device = muster.Device("any", 0, "", device_target, 1, 1)
    try:
        return Linter(muster.Manifest().devices).check(muster.define(**keys), [device])
    except muster.LoadError as error:
        return str(error)


@pytest.mark.parametrize("target", ["sm_80", "gfx1201"])
@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"module": "absent.bin"}, "absent.bin does not exist"),
        ({"symbol": "stage"}, "has no kernel 'stage'; it has staged, "),
        ({"args": ARGS[:-1]}, "the kernel takes 3 parameters, of 8, 12, 8 bytes"),
        ({"args": [*ARGS, "ptr a"]}, "no parameter is left for the argument `ptr a`"),
        ({"args": [*ARGS[:-1], "f32 alpha"]}, "(f32 alpha) does not fit parameter 3 of 8 bytes"),
        ({"block": "32, warps"}, "a block of 288 threads is too large; the kernel takes at most 256"),
        ({"symbol": "bare", "args": [], "block": 1025}, "at most 1024"),
        ({"shared": 163 * 1024}, "it needs 167,312 bytes of shared memory"),
    ],
)
def test_each_mistake_is_named_by_lint_and_by_a_sweep(lint, compiled, target, mistake, cause):
    mistaken = entry(target, compiled(target))
    assert lint(mistaken) == (0, "")
    mistaken["launch"][0] |= mistake
    status, message = lint(mistaken)
    assert (status, cause in message) == (1, True), message
    assert cause in refusal(mistaken, target)


def test_a_block_is_limited_by_its_registers(lint, compiled):
    hungry = {"symbol": "hungry", "args": ["ptr out"]}
    assert lint(entry("sm_80", compiled("sm_80"), block=512, **hungry)) == (0, "")
    assert "registers, of 65,536" in lint(entry("sm_80", compiled("sm_80"), block=1024, **hungry))[1]


@pytest.mark.parametrize(
    ("code", "sound", "wrong"),
    [
        ("sm_80", "sm_80 sm_86", "sm_75 sm_90 gfx942"),
        ("sm_90a", "sm_90 sm_90a", "sm_80 sm_100"),
        ("compute_80", "sm_80 sm_120 compute_80", "sm_75 gfx942"),
        ("gfx942:xnack-", "gfx942 gfx942:xnack- gfx942:sramecc+", "gfx942:xnack+ gfx950 sm_90"),
        ("gfx12-generic", "gfx12-generic gfx1201", "gfx1100"),
    ],
)
def test_targets_follow_the_vendors_rules(lint, compiled, code, sound, wrong):
    for target in sound.split():
        assert lint(entry(target, compiled(code)))[0] == 0, target
    for target in wrong.split():
        expected = f"{compiled(code)}, which holds {code} code, does not load on {target}"
        assert lint(entry(target, compiled(code))) == (1, expected)


def test_containers_are_judged_by_the_members_that_load(lint, compiled, tmp_path):
    def code(*targets):
        return {target: compiled(target).read_bytes() for target in targets}

    (fat := tmp_path / "k.fatbin").write_bytes(fatbin(code("sm_80", "sm_90a", "compute_80"), "lz4"))
    (both := tmp_path / "k.co").write_bytes(bundle(code("gfx942:xnack-", "gfx1201")))
    assert lint(entry("sm_90", fat, "one"), entry("gfx1201", both, "two")) == (0, "")
    assert lint(entry("sm_90", fat, symbol="absent"))[0] == 1
    assert lint(entry("gfx942", both, symbol="absent"))[0] == 1
    assert lint(entry("sm_120", fat, symbol="absent")) == (0, f"{fat} has only PTX for sm_120")
    assert "holds gfx942:xnack-, gfx1201 code" in lint(entry("gfx90a", both))[1]


def test_a_sweep_leaves_to_the_driver_what_the_reader_cannot_judge(lint, compiled, tmp_path):
    (tmp_path / "new").write_bytes(b"a format of the future")
    (tmp_path / "packed").write_bytes(fatbin({"sm_80": b"compressed in some new way"}))
    (tmp_path / "renamed").write_bytes(compiled("sm_80").read_bytes().replace(b".nv.info.", b".nv.news."))
    doubtful = [
        entry("sm_80", tmp_path / "renamed"),
        entry("sm_80", tmp_path / "new"),
        entry("sm_80", tmp_path / "packed"),
        entry("sm_80", compiled("sm_80"), block=512, when="m > 1 << 40"),
    ]
    assert [(lint(keys)[0], refusal(keys, "sm_80")) for keys in doubtful] == [(1, None)] * 4
    assert refusal(entry("sm_80", compiled("compute_80"), symbol="unknowable"), "sm_90") is None
    assert refusal(entry("sm_80", compiled("sm_80"), block="min(m, 256)"), "sm_80") is None


def test_a_sweep_holds_a_binary_against_the_device_and_not_its_label(compiled):
    assert refusal(entry("gfx942", compiled("gfx942:xnack-")), "gfx942:sramecc+:xnack-") is None
    assert "does not load" in refusal(entry("gfx942", compiled("gfx942:xnack-")), "gfx942:sramecc+:xnack+")
    assert "holds sm_80 code" in refusal(entry("sm_90", compiled("sm_80")), "sm_90")


def test_shared_objects_are_read_and_never_loaded(lint, shared_object, compiled):
    plain = shared_object("libplain.so", on_load("abort()") + "void staged(void) {}")
    user = shared_object("user.so", "void staged(void); void other(void) { staged(); }", plain)
    assert lint(entry("host", plain)) == (0, "")
    assert "has no symbol 'stage'" in lint(entry("host", plain, symbol="stage"))[1]
    call = {"library": str(plain), "symbol": "staged", "supports": "can_run"}
    assert "has no symbol 'can_run'" in lint(gemm(target="sm_90", launch=[call]))[1]
    assert lint(entry("host", user)) == (0, f"{user} may take 'staged' from a library that it needs")
    assert refusal(entry("host", plain, symbol="sched_yield"), "host") is None
    assert "it holds GPU code" in lint(entry("host", compiled("sm_80")))[1]


def test_a_launched_instance_is_linted_too(lint, compiled):
    caller = gemm("caller", target="sm_80", launch=[{"instance": "inner"}])
    assert "\ninner: " in lint(entry("sm_80", compiled("sm_80"), "inner", symbol="absent"), caller)[1]


def test_the_summary_tells_sound_from_unchecked(cli, compiled, tmp_path):
    entries = [entry("sm_80", compiled("sm_80")), entry("sm_8o", compiled("sm_80"), "typo"), gemm("source")]
    pack = write_pack(tmp_path, *entries)
    status, output, _ = cli("lint", pack)
    first, second, last = output.splitlines()
    assert (status, first) == (1, f"{pack}: typo: no installed backend knows the target sm_8o")
    assert second.startswith("not checked: source: ")
    assert last == "3 instances: 1 at fault, 1 not fully checked, 1 sound"
    assert [cli("lint", pack, "--name", name)[0] for name in ("gemm", "nothing")] == [0, 5]


def test_each_file_is_read_once(lint, compiled, monkeypatch):
    path, reads, read = compiled("sm_80"), [], Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", lambda self: reads.append(self) or read(self))
    assert lint(*(entry("sm_80", path, f"copy{number}") for number in range(5))) == (0, "")
    assert reads.count(path) == 1


def test_a_sweep_lints_what_has_a_device_before_it_loads_anything(shared_object, tmp_path):
    source = on_load(f'creat("{tmp_path}/loaded", 0600)')
    entries = [
        gemm("misspelt", launch=[kernel(module=str(shared_object("k.so", source)))]),
        entry("sm_35", "absent.cubin", "elsewhere"),
        gemm(),
    ]
    run = Swept(tmp_path, "--pack", write_pack(tmp_path, *entries), "--level", "quick", "-j", 1)
    assert run.verdicts == {"misspelt": "load_error", "elsewhere": "no_device", "gemm": "passed"}
    assert "has no symbol 'gemm'" in run.results["misspelt"]["reason"]
    assert not (tmp_path / "loaded").exists()


def test_a_source_is_named_once_however_many_callees_lead_to_it(capsys):
    assert main(["lint", "--plugin", "tiles", "--target", "host"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum("reduce.cpp is a source" in line for line in lines) == 1
