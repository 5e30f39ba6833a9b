"""The kernels that are mutated, and the pack of their mutants."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import machine_code
import triton_kernels

import muster

PLAIN = "gemm_identity_f16_f16_f32_f16_row_col_row"
AMPERE = "cutlass_tensorop_f16_s16816gemm_f16"
HOPPER = "cutlass3x_sm90_tensorop_gemm_f16_f16_f32_f16_f16_128x128x64_2x1x1_0_tnn_align8"
#: Each kernel's name here, which starts with its library's, and its name in that library.
TILES = {
    "tiles_f16": f"{PLAIN}_128x128x32_sm_90",
    "tiles_f32": "gemm_bilinear_f32_f32_f32_f32_row_col_row_64x64x32_sm_90",
    "tiles_atomic": f"{PLAIN}_atomic_direct_64x64x32_sm_90",
    "tiles_tuned": f"{PLAIN}_tuned_128x256x64_sm_90",
    "tiles_decoding": f"{PLAIN}_tuned_16x32x256_sm_90",
    "tiles_workspace": f"{PLAIN}_tuned_workspace_64x64x128_sm_90",
    "tiles_blockscaled": "gemm_blockscaled_e4m3_e4m3_bf16_64x64x32_sm_90",
    "tiles_reduce": "reduce_identity_f32_f32_f16_deep_sm_90",
}
CUTLASS = {
    "cutlass_multistage": f"{AMPERE}_128x128_32x4_tn_align8",
    "cutlass_serial_split": f"serial_splitk_{AMPERE}_256x64_32x4_tn_align8",
    "cutlass_cooperative": f"{HOPPER}_warpspecialized_cooperative_epi_tma",
    "cutlass_pingpong": f"{HOPPER}_warpspecialized_pingpong_epi_tma",
    "cutlass_stream_k": f"{HOPPER}_stream_k_warpspecialized_cooperative_epi_tma",
}
#: Of one kernel. Where it has more sites, they are taken at an even stride.
MOST_MUTANTS = 24


def originals(folder: Path) -> Iterator[tuple[str, dict]]:
    """Each kernel's name, and its entry in a pack. Their binaries are in the folder."""

    def entries() -> dict[str, dict]:
        return {entry["name"]: entry for entry in json.loads((folder / "pack.json").read_text())["instances"]}

    for plugin, target, names in (("tiles", "sm_90", TILES), ("cutlass", "sm_90a", CUTLASS)):
        command = ["build", "--plugin", plugin, "--target", target, "-o", str(folder)]
        command += [f"--name={name}" for name in names.values()]
        subprocess.run([sys.executable, "-m", "muster", *command], check=True)
        yield from ((ours, entries()[theirs]) for ours, theirs in names.items())
    for name, instance in triton_kernels.instances().items():
        muster.build(instance, folder)
        yield name, entries()[instance.name]


def mutate(kernel: str, entry: dict, built: Path, folder: Path) -> list[dict]:
    """Write a kernel and its mutants, which differ in the first step. Others call originals."""
    first, *later = entry["launch"]
    key = "module" if "module" in first else "library"
    binary = built / first[key]
    ours = {theirs: f"{name}__original" for name, theirs in TILES.items()}
    later = [step | {"instance": ours[step["instance"]]} for step in later]
    sites = machine_code.sites(binary)
    count = min(len(sites), MOST_MUTANTS)
    chosen = [sites[i * len(sites) // count] for i in range(count)]
    data, listing = binary.read_bytes(), machine_code.listing(binary)
    names = [f"{kernel}__original"]
    shutil.copy(binary, folder / (names[0] + binary.suffix))
    for site in chosen:
        names.append(f"{kernel}__{site.mnemonic}_{site.offset:x}")
        mutant = folder / (names[-1] + binary.suffix)
        mutant.write_bytes(machine_code.without(data, site))
        machine_code.verify(listing, mutant, site)
    print(f"{kernel}: {count} of {len(sites)} sites", flush=True)
    return [entry | {"name": name, "launch": [first | {key: name + binary.suffix}, *later]} for name in names]


def build(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as built, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        jobs = [pool.submit(mutate, *original, Path(built), folder) for original in originals(Path(built))]
        entries = [entry for job in jobs for entry in job.result()]
    (folder / "pack.json").write_text(json.dumps({"muster": 1, "name": "mutants", "instances": entries}))
    print(f"{len(entries) - len(jobs)} mutants of {len(jobs)} kernels are in {folder / 'pack.json'}")
