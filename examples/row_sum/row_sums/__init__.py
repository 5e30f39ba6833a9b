"""An operation that Muster does not have, and kernels for it."""

from pathlib import Path

import muster


@muster.hookimpl
def muster_operations() -> list[muster.Operation]:
    return [muster.Operation("row_sum", "mn->m")]


@muster.hookimpl
def muster_register(manifest: muster.Manifest) -> None:
    manifest.add_pack(Path(__file__).with_name("pack.yaml"))
