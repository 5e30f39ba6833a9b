"""Finding out whether instances are still what was timed."""

from collections.abc import Iterator

from muster import Instance, Manifest, MusterError
from muster.builds.building import build_all
from muster.calling.selection_file import Checked, SelectionFile, Winner, places_of
from muster.launch.fingerprints import Fingerprints
from muster.model.instance import Renewer


class CurrentInstances:
    """Loads instances as they are now, with one Manifest for each set of packs and plugins."""

    def __init__(self) -> None:
        self._manifests: dict[tuple[tuple[str, ...], ...], Manifest | MusterError] = {}

    def find(
        self,
        label: str,
        old_id: str,
        old_fingerprint: str,
        packs: tuple[str, ...],
        plugins: tuple[str, ...],
        checked: Checked | None = None,
    ) -> tuple[Manifest, Instance] | str:
        """The instance and its Manifest if it is as it was timed, or else a phrase for how it has changed."""
        if (packs, plugins) not in self._manifests:
            try:
                self._manifests[packs, plugins] = Manifest.load(packs, plugins)
            except MusterError as error:
                self._manifests[packs, plugins] = error
        manifest = self._manifests[packs, plugins]
        if isinstance(manifest, MusterError):
            return f"it cannot be loaded: {manifest}"
        try:
            instance = Renewer()(manifest.get(label))
        except MusterError:
            states = [str(plugin) for plugin in map(manifest.plugins.named, plugins) if plugin.state != "ok"]
            return "; ".join(states) or "it is no longer registered"
        if instance.id != old_id:
            return "its binary or contract has changed"
        if old_fingerprint:
            (built,) = build_all([instance], manifest.devices)
            if isinstance(built, MusterError):
                return f"it cannot be built: {built}"
            if (now := Fingerprints()).of(built) != old_fingerprint:
                return "its build, or a library that it links to, has changed"
            if checked and (change := checked.change(built, places_of(built, now.files(built)))):
                return change
        return manifest, instance


def stale_winners(selection: SelectionFile) -> Iterator[tuple[Winner, str]]:
    """The winners that are no longer what was timed, each with the reason."""
    current, found = CurrentInstances(), {}
    for winner in selection.winners:
        key = winner.label, winner.id, winner.fingerprint
        if key not in found:
            found[key] = current.find(*key, selection.packs, selection.plugins, selection.checked(winner))
        if isinstance(change := found[key], str):
            yield winner, change
