"""CUTLASS's kernels, selected only by `--plugin cutlass`."""

import muster

__all__: list[str] = []


@muster.hookimpl
def muster_catalogue(manifest: muster.Manifest) -> None:
    from muster_cutlass.catalogue import catalogue_pack

    manifest.add_pack(catalogue_pack())


@muster.hookimpl
def muster_operations() -> list[muster.Operation]:
    """The op of entries that are listed but cannot be checked, which keeps them out of `--op gemm`."""
    return [muster.Operation("unchecked_gemm", "mk,kn->mn")]
