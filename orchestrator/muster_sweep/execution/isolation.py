"""Which instances may share an executor without one running, or changing, another's code."""

from collections.abc import Sequence
from functools import lru_cache

from muster import Instance
from muster.digests import Version, file_version
from muster.launch.linkage import Linkage, shared_objects

#: What code takes for granted in a process: a value for each name of which the process has only one.
Claims = dict[str, object]

#: Stands for whoever must have a file's variables to itself.
_OWNER = object()
#: As `_OWNER`, but the runner sees every change of these variables, and sets apart whoever makes one.
_WATCHED = object()
_LINKAGE = Linkage()
#: `dlopen` returns any loaded library that has the name, so modules must agree on which files call it.
_OPENERS = "callers of dlopen"


@lru_cache(maxsize=4096)
def _claims_of_file(path: str, version: Version | None) -> Claims:
    linked = _LINKAGE.of(path)
    claims: Claims = {f"library {name}": file for name, file in linked.libraries.items()}
    claims[_OPENERS] = linked.openers
    for file, library in linked.contents.items():
        claims[f"file {file}"] = file_version(file)
        if library.soname:
            claims.setdefault(f"library {library.soname}", file)
        if library.has_state:
            claims[f"variables of {file}"] = _WATCHED if file == path and library.watchable else _OWNER
        elif file != path and linked.is_tied_to(file):
            claims[f"bindings of {file}"] = path
        for symbol, constant in library.unique.items():
            claims.setdefault(f"symbol {symbol}", file if constant is None else constant)
    return claims


def claims_of(instance: Instance, is_watched: bool = True) -> Claims:
    """On the host, no two instances share a variable that changes. Only checked launches are watched.

    Every GPU library has variables, and an executor on a GPU is slow to start. So there the instances of one
    file share them, as they do in the programs that use it.
    """
    claims: Claims = {}
    openers: set[object] = set()
    for path in shared_objects(instance):
        owner = (instance.pack, instance.name) if instance.target == "host" else path
        for name, value in _claims_of_file(path, file_version(path)).items():
            if value is _WATCHED and not (is_watched and instance.target == "host"):
                value = _OWNER
            claims.setdefault(name, owner if value is _OWNER else value)
        openers.add(claims.pop(_OPENERS))
    if instance.target == "host":  # On a GPU, every library with a static runtime opens the driver.
        claims[_OPENERS] = openers - {frozenset()}
    if folders := {step.folder for step in instance.functions}:  # Two folders' modules may have one name.
        claims["folders of functions"] = folders
    return claims


def agree(first: Claims, second: Claims) -> bool:
    return all(first.get(name, value) == value for name, value in second.items())


def compatible_groups(instances: Sequence[Instance], is_watched: bool = True) -> list[list[int]]:
    """The instances' indices, in groups that can each share an executor."""
    groups: list[tuple[Claims, list[int]]] = []
    for index, claims in enumerate(claims_of(instance, is_watched) for instance in instances):
        if not (group := next((group for group in groups if agree(group[0], claims)), None)):
            groups.append(group := ({}, []))
        group[0].update(claims)
        group[1].append(index)
    return [indices for _, indices in groups]
