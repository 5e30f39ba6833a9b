"""AMD's target ids, such as `gfx942:sramecc+:xnack-`."""

import re


def parse(target: str) -> str | None:
    return target if re.fullmatch(r"gfx[0-9a-f]{3,4}(:(sramecc|xnack)[+-])*", target) else None
