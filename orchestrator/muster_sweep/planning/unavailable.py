"""Whether it is a failure that no device can run an instance."""

from muster import Instance, Manifest, Unavailable, Unusable
from muster.errors import UnknownTarget
from muster_sweep.verdicts import Verdict


def verdict_without_device(instance: Instance, manifest: Manifest, reason: Unavailable) -> Verdict:
    """An absent device is no failure.

    An unknown target is one, and so is an unusable GPU if the user named the instance's pack or plugin.
    """
    is_named = not instance.plugin or any(plugin.name == instance.plugin for plugin in manifest.named_plugins)
    fails = isinstance(reason, UnknownTarget) or (isinstance(reason, Unusable) and is_named)
    return Verdict.untested if fails else Verdict.no_device
