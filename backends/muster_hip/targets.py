"""AMD's target ids, such as `gfx942:sramecc+:xnack-`, and which device runs code for which."""

from collections.abc import Iterable

from muster.model.targets import parse_amd, runs_on_amd

parse = parse_amd
runs = runs_on_amd


def best(code_targets: Iterable[str], device_target: str) -> str | None:
    """The most specific of the targets that a device runs."""
    able = [target for target in code_targets if runs(target, device_target)]
    return max(able, key=lambda target: ("generic" not in target, target.count(":")), default=None)
