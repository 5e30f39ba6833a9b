"""Which instances the filter `--target` selects."""

from muster.catalogue.plugins import Plugins
from muster.model.targets import is_compatible, parse_amd, vendor_of


def selects(asked: str, code_target: str) -> bool:
    """Whether code runs on a device of the target that was asked for.

    If that target leaves out an AMD feature such as xnack, the feature may be on or off.
    """
    if (device := parse_amd(asked)) and (code := parse_amd(code_target)):
        return is_compatible(code_target, ":".join([device.processor, *device.features | code.features]))
    if asked.startswith("sm_") and is_compatible(code_target, asked):
        return not (asked.endswith("f") and code_target.endswith("a"))
    if code_target == asked or code_target.startswith(f"{asked}:"):
        return True
    if any(target == "host" or vendor_of(target) for target in (asked, code_target)):
        return False  # The rules above are complete for these, so the plugins need not be loaded again.
    return any(
        backend.owns(asked) and backend.owns(code_target) and backend.is_compatible(code_target, asked)
        for backend in Plugins().backends.values()
    )
