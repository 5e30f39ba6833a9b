"""Tables and single instances in the order of their registration, with no name twice in a pack."""

from collections.abc import Iterator
from itertools import chain, groupby, repeat

from muster.catalogue.view import View
from muster.errors import MusterError
from muster.model.instance import Instance
from muster.tables.table import ListTable, PackTable, Table

Source = PackTable | list[Instance]


class Registry:
    def __init__(self) -> None:
        self._sources: list[Source] = []
        #: For each pack, where each of its names comes from. While a pack has only one table, the table
        #: stands for that mapping, so that a query need not load every name.
        self._packs: dict[str, dict[str, str] | PackTable] = {}
        self._view: View | None = None

    def add(self, *sources: Source) -> int:
        """Add all of the instances or, if one is a duplicate, none. Returns their number."""
        added: dict[str, dict[str, str] | PackTable] = {}
        for pack, names in chain.from_iterable(map(_names, sources)):
            if pack not in self._packs and pack not in added:
                added[pack] = names
                continue
            origins, known, new = _origins(names), _origins_in(self._packs, pack), _origins_in(added, pack)
            for name in (name for name in origins if name in known or name in new):
                raise MusterError(
                    f"duplicate instance name {name!r} in the pack {pack!r}: "
                    f"it comes from {known.get(name) or new[name]} and from {origins[name]}"
                )
            added[pack] = new
            new |= origins
        for pack, names in added.items():
            if pack in self._packs:
                _origins_in(self._packs, pack).update(_origins(names))
            else:
                self._packs[pack] = names
        self._sources += sources
        self._view = None
        return sum(len(source) if isinstance(source, list) else source.count for source in sources)

    def files(self) -> set[str]:
        return {source.file for source in self._sources if isinstance(source, PackTable)}

    def view(self) -> View:
        if self._view is None:
            tables: list[Table] = []
            for _, run in groupby(self._sources, type):
                instances: list[Instance] = []
                for source in run:
                    if isinstance(source, list):
                        instances += source
                    else:
                        tables.append(source)
                tables.append(ListTable(instances))
            self._view = View((table, range(table.count)) for table in tables)
        return self._view


def _names(source: Source) -> Iterator[tuple[str, dict[str, str] | PackTable]]:
    if isinstance(source, PackTable):
        return iter([(source.pack, source)])
    return ((instance.pack, {instance.name: instance.origin}) for instance in source)


def _origins(names: dict[str, str] | PackTable) -> dict[str, str]:
    """The origin of each name."""
    if isinstance(names, dict):
        return names
    return dict(zip(names.names.take(range(names.count)), repeat(names.file)))


def _origins_in(packs: dict[str, dict[str, str] | PackTable], pack: str) -> dict[str, str]:
    """The origin of each name in a pack, as a mapping that `packs` holds from now on."""
    if pack not in packs:
        return {}
    packs[pack] = names = _origins(packs[pack])
    return names
