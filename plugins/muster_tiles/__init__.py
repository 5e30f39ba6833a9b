"""Muster's own kernels: one tile algorithm for the host, NVIDIA and AMD, and suites of vendors' tuples."""

from pathlib import Path

import muster

_FOLDER = Path(__file__).parent


def initialize_all_reduction_op(manifest: muster.Manifest) -> None:
    """CUTLASS's six reductions. As a pack, they are read only by a command that selects them."""
    manifest.add_pack(_FOLDER / "packs" / "cutlass_reductions.yaml")


@muster.hookimpl
def muster_register(manifest: muster.Manifest) -> None:
    manifest.add_pack(_FOLDER / "packs" / "gemm.yaml")
    manifest.add_pack(_FOLDER / "packs" / "reduce.yaml")
    manifest.add_pack(_FOLDER / "packs" / "tuned.yaml")
    initialize_all_reduction_op(manifest)


@muster.hookimpl
def muster_catalogue(manifest: muster.Manifest) -> None:
    """Each of these needs cases of its own, and several seconds, so a bare sweep leaves them out."""
    manifest.add_pack(_FOLDER / "packs" / "inference.yaml")
    manifest.add_pack(_FOLDER / "packs" / "reductions.yaml")


@muster.hookimpl
def muster_suites() -> list[Path]:
    return sorted((_FOLDER / "suites").glob("*.muster.yaml"))
