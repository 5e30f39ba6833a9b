import ctypes
import json
import resource
import struct
import subprocess
import sys

import pytest
import zstandard

from manifest.binaries import containers
from muster.binaries import compression
from muster.catalogue import linking, suites
from muster.cli.main import main
from muster.files import documents, known, shapes, syntax
from muster.model import arguments, expressions, groups, outputs, packing, problems
from muster.packs import collect, details, entries, instances, results
from muster_sweep.checks import allocator
from muster_sweep.checks.lease import host_memory
from support.commands import ROOT, Swept, gemm, kernel, write_pack

#: Runs commands in one process, and prints the status and the message of each.
DRIVER = """
import contextlib, io, json, sys
from muster.cli.main import main
for command in json.load(sys.stdin):
    with contextlib.redirect_stderr(io.StringIO()) as message, contextlib.redirect_stdout(io.StringIO()):
        status = main(command)
    print(json.dumps([status, message.getvalue()[-600:]]), flush=True)
"""
PACK, SHAPES, BINARY = ["list", "--pack"], ["list", "--plugin", "cli", "--problems"], ["inspect"]
SUITE = ["sweep", "--plugin", "cli", "--suite"]
TYPES = "muster: 1\ntypes: (f32, f32, f32, f32, row, col, row)\n"


def pack(*entries, **keys):
    return json.dumps({"muster": 1, "instances": list(entries) or [gemm(**keys)]})


def chain(first, step, length):
    return {"x0": first} | {f"x{i + 1}": step.replace("x", f"x{i}") for i in range(length)}


def anchors(first, step, length):
    return f"x0: &x0 {first}\n" + "".join(
        f"x{i + 1}: &x{i + 1} {step.replace('x', f'x{i}')}\n" for i in range(length)
    )


def overlapping_names():
    """An ELF file whose 10,000 sections are each named by the same megabyte."""
    count, names = 10_000, b"x" * (1 << 20) + b"\0"
    header = struct.pack(
        "<6s10xHH12xQQI2xHHHHH", b"\x7fELF\2\1", 2, 190, 0, 64 + len(names), 0, 0, 0, 64, count, 0
    )
    return header + names + struct.pack("<II16xQQI20x", 0, 3, 64, len(names), 0) * count


def claiming(size, members=1):
    """A fatbin whose members each claim to expand to `size` bytes."""
    data = bytearray(containers.fatbin({f"sm_{80 + i}": b"code" for i in range(members)}, "zstd"))
    for start in range(16, len(data), (len(data) - 16) // members):
        struct.pack_into("<Q", data, start + 56, size)
    return bytes(data)


WIDE = {name: list(range(100)) for name in "xyz"}
#: Each file's command, its contents or its size, and what the refusal must say.
CASES = {
    "large.json": (PACK, (1 << 30) + 1, "limit of 1,024 MiB"),
    "large.yaml": (PACK, (64 << 20) + 1, "limit of 64 MiB for YAML; write it as JSON"),
    "large.csv": (SHAPES, (256 << 20) + 1, "limit of 256 MiB"),
    "large.cubin": (BINARY, (2 << 30) + 1, "limit of 2,048 MiB"),
    "/dev/zero": (SHAPES, None, "limit of 256 MiB"),
    "deep.yaml": (PACK, "[" * 100_000, "limit of 64 levels"),
    "deep.json": (PACK, '{"muster": 1, "instances": ' + "[" * 100_000, "limit of 64 levels"),
    "deep-aliases.yaml": (PACK, anchors("[]", "[*x]", 3000), "limit of 64 levels"),
    "laughs.yaml": (PACK, anchors("[1]", "[*x, *x]", 40), "limit of 10,000,000 values"),
    "merges.yaml": (PACK, anchors("{k: 1}", "{<<: [*x, *x]}", 40), "limit of 10,000,000 values"),
    "long-laughs.yaml": (PACK, anchors("1" * 1_000_000 + "a", "[*x, *x]", 12), "limit of 10,000,000 values"),
    "matrix.json": (PACK, pack(matrix=WIDE | {"w": [1, 2, 3]}), "limit of 2,000,000"),
    "matrices.json": (PACK, pack(*[gemm(matrix=WIDE, exclude="true")] * 50), "limit of 2,000,000"),
    "names.json": (PACK, pack(name="{x}{y}{z}" + "n" * 10_000, matrix=WIDE), "limit of 1,024 MiB of text"),
    "callees.json": (
        PACK,
        pack(gemm("g0"), *(gemm(f"g{i + 1}", launch=[{"instance": f"g{i}"}] * 4) for i in range(7))),
        "limit of 256 steps",
    ),
    "long.json": (PACK, pack(workspace="1+" * 2000 + "1"), "limit of 4,000 characters"),
    "brackets.json": (PACK, pack(workspace="(" * 1000 + "1" + ")" * 1000), "limit of 60 levels"),
    "signs.json": (PACK, pack(workspace="-" * 3900 + "1"), "limit of 60 levels"),
    "power.json": (PACK, pack(stages="9 ** 9 ** 9"), "limit of 256"),
    "shift.json": (PACK, pack(stages="1 << 10 ** 12"), "limit of 256 bits"),
    "product.json": (
        PACK,
        pack(let={"x": "2**255"}, stages="*".join(["(x*x*x*x*x)"] * 40)),
        "limit of 256 bits",
    ),
    "squares.json": (PACK, pack(let=chain(3, "x * x", 50), stages="x50"), "limit of 256 bits"),
    "doubles.json": (PACK, pack(let=chain("acc", "x + x", 50), epilogue="x50"), "limit of 4,000 characters"),
    "chain.json": (PACK, pack(let=chain(1, "x", 100)), "limit of 60 levels"),
    "lets.json": (PACK, pack(let=chain(1, "x", 20_000)), "limit of 1,000 names"),
    "padding.json": (PACK, pack(launch=[kernel(args=["pad 2 ** 40"])]), "limit of 32,764 bytes"),
    "range.yaml": (SUITE, TYPES + "m: 1:1000000000000", "limit of 2,000,000"),
    "grid.yaml": (SUITE, TYPES + "m: 1:2000000\nn: 1:2000000\nk: 1:2000000", "limit of 2,000,000"),
    "tests.yaml": (SUITE, TYPES + "tests: [{m: 1}, {m: 1:2000000}]", "limit of 2,000,000"),
    "ranges.csv": (SHAPES, "m,n,k\n1,1,1\n1:2000,1:1000,1\n", "limit of 2,000,000"),
    "wide.csv": (SHAPES, "m,n,k\n1,1," + "1" * 1_000_000, "limit (131072)"),
    "bomb.co": (
        BINARY,
        b"CCOB" + struct.pack("<HHI8x", 1, 1, 3 << 30) + zstandard.compress(b""),
        "limit is 2 GiB",
    ),
    "bombs.fatbin": (BINARY, claiming(1 << 30, members=3), "limit is 2 GiB"),
    "liar.fatbin": (BINARY, claiming(2 << 30), "truncated or damaged"),
    "names.cubin": (BINARY, overlapping_names(), "the same bytes again and again"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.slow
def test_input_past_a_limit_is_refused_by_name_under_a_memory_cap(tmp_path):
    for name, (_, content, _) in CASES.items():
        if isinstance(content, int):
            with (tmp_path / name).open("wb") as file:
                file.truncate(content)
        elif content:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    commands = json.dumps([[*command, str(tmp_path / name)] for name, (command, _, _) in CASES.items()])
    result = subprocess.run(
        [sys.executable, "-c", DRIVER], input=commands, capture_output=True, text=True, preexec_fn=cap
    )
    answers = dict(zip(CASES, map(json.loads, result.stdout.splitlines()), strict=False))
    assert list(answers) == list(CASES), result.stderr
    assert {
        name: answer for name, answer in answers.items() if answer[0] != 2 or CASES[name][2] not in answer[1]
    } == {}


def test_reading_linting_and_building_a_pack_run_none_of_its_code(tmp_path):
    mark = tmp_path / "ran"
    (tmp_path / "k.cpp").write_text(
        f'#include <stdio.h>\nstatic FILE *on_load = fopen("{mark}", "w");\nextern "C" void gemm() {{}}\n'
    )
    source = write_pack(tmp_path, gemm(launch=[kernel(module={"source": "k.cpp"})]))
    assert main(["build", "--pack", str(source), "-o", str(tmp_path / "built")]) == 0
    (library,) = (tmp_path / "built").rglob("*.so")
    built = str(write_pack(tmp_path, gemm(launch=[kernel(module=str(library))]), name="ready"))
    for command in (["list", "--format", "json", "--m", "8"], ["show", "gemm"], ["lint"]):
        assert main([*command, "--pack", built]) == 0
    assert main(["inspect", str(library)]) == 0
    assert not mark.exists()
    ctypes.CDLL(library)
    assert mark.exists()


def test_a_problem_that_no_memory_holds_is_declined_with_the_reason(tmp_path):
    (tmp_path / "huge.csv").write_text("m,n,k\n2000000,2000000,8\n4096,4096,2000000000\n")
    run = Swept(
        tmp_path,
        "--pack",
        write_pack(tmp_path, gemm()),
        "--problems",
        tmp_path / "huge.csv",
        "-j",
        "1",
        "--checker",
        "numpy",
    )
    assert (run.status, run.verdicts) == (5, {"gemm": "unsupported"})
    assert "past this worker's limit of" in run.text


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/slurm/job", "slurm/memory.max"), ("7:cpu:/x\n4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_host_has_only_the_memory_of_its_control_group(tmp_path, membership, file):
    (tmp_path / "membership").write_text(membership)
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("1048576\n")
    assert host_memory(tmp_path, tmp_path / "membership") == 1 << 20


def test_the_manual_states_the_codes_limits():
    sizes = (ROOT / "docs" / "limits.md").read_text().partition("## Sizes")[2]
    rows = [line.split("|")[1:3] for line in sizes.splitlines() if "|" in line]
    stated = {what.strip(): limit.strip() for what, limit in rows if limit.strip() not in ("Limit", "---")}
    assert stated == {
        "A JSON file": f"{documents.MAX_BYTES >> 30} GiB",
        "A YAML file": f"{documents.MAX_YAML_BYTES >> 20} MiB",
        "A shape file": f"{shapes.MAX_BYTES >> 20} MiB",
        "A binary, and all that it expands to": f"{compression.MAX_BYTES >> 30} GiB",
        "Nesting in YAML or JSON": f"{syntax.MAX_DEPTH} levels",
        "What YAML aliases expand to": f"{syntax.MAX_ALIASED_VALUES:,} values",
        "Instances in a pack": f"{entries.MAX_INSTANCES:,}",
        "`let` and matrix names in an instance": f"{expressions.MAX_DEFINITIONS:,}",
        "An expression's length": f"{expressions.MAX_LENGTH:,} characters",
        "An expression's nesting": f"{expressions.MAX_DEPTH} levels",
        "An integer": f"{expressions.MAX_BITS} bits",
        "Text that a pack's matrices fill in": f"{collect.MAX_FILLED_TEXT >> 30} GiB",
        "`instance` steps": f"{linking.MAX_CALL_DEPTH} levels, {linking.MAX_STEPS} steps",
        "`ds`": f"{instances.MAX_DS}",
        "`buffers`": f"{details.MAX_BUFFERS}",
        "`outputs`": f"{outputs.MAX_OUTPUTS - 1}",
        "`top_k`": f"{results.MAX_TOP_K}",
        "Groups whose sizes are written out": f"{groups.MAX_GROUPS:,}",
        "A `block`'s rows or columns": f"{details.MAX_BLOCK:,}",
        "A `packing`": f"{packing.MAX_FACTORS} factors",
        "A constant `zero`": f"±{details.MAX_ZERO:,}",
        "A step's arguments": f"{arguments.MAX_BYTES:,} bytes",
        "Tuples in a suite": f"{suites.MAX_TUPLES:,}",
        "Problems in a command, a suite or a shape file": f"{problems.MAX_PROBLEMS:,}",
        "One size": f"{problems.MAX_SIZE:,}",
        "Numbers in one operand": f"{allocator.MAX_VALUES:,}",
        "Targets in one known failure": f"{known.MAX_TARGETS}",
    }
