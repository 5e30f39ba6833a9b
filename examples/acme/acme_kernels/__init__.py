"""Acme's kernels, registered with Muster."""

from pathlib import Path

import muster

HERE = Path(__file__).parent


@muster.hookimpl
def muster_register(manifest: muster.Manifest) -> None:
    manifest.add_pack(HERE / "pack.yaml")


@muster.hookimpl
def muster_suites() -> list[Path]:
    return [HERE / "acme_layers.muster.yaml"]
