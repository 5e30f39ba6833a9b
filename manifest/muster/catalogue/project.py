"""A project's settings: the table `[tool.muster]` in its pyproject.toml."""

import os
import re
import stat
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from muster.catalogue import plugins
from muster.digests import Version, file_version
from muster.errors import Invalid, MusterError, unknown
from muster.files import documents, fields
from muster.files.fields import Fields
from muster.files.syntax import normal_key

if TYPE_CHECKING:
    from muster.catalogue.suites import Suite

_KEYS = ("packs", "plugins", "known")
_MAX_BYTES = 1 << 20
#: A file without this cannot have the table, and is not parsed.
_MENTION = rb"(?im)tool\W{1,9}muster|^\W*tool\W*[]=]"


class Project(Struct, frozen=True):
    """`Project()` stands for no project."""

    packs: tuple[Path, ...] = ()
    plugins: tuple[str, ...] = ()
    known: Path | None = None

    def completed(self, suite: "Suite") -> "Suite":
        """A suite that names no pack and no plugin takes the project's."""
        if suite.packs or suite.plugins:
            return suite
        return replace(suite, packs=self.packs, plugins=self.plugins)


def enter_project(start: Path | None = None) -> Project:
    """The nearest project at or above a folder, which by default is the working one.

    Its own modules become plugins, for this process and for those that it starts.
    """
    if not (found := _nearest(start)):
        return Project()
    file, table = found
    try:
        return _read(Fields(table, _KEYS), file.parent)
    except Invalid as error:
        key = "".join(f"{key}: " for key in error.path[:1] if key in _KEYS)
        raise MusterError(f"{file}: [tool.muster]: {key}{error}") from None


def project_folder() -> Path | None:
    return found[0].parent if (found := _nearest(None)) else None


def _nearest(start: Path | None) -> tuple[Path, Any] | None:
    try:
        start = (start or Path()).absolute()
    except FileNotFoundError:  # The working folder has been deleted.
        return None
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if _is_readable(file) and (table := _table(file, file_version(str(file)))) is not None:
            return file, table
    return None


def _is_readable(file: Path) -> bool:
    """In a folder such as /tmp, another user's file must not choose the code that this one runs."""
    if not os.path.isfile(file) or not os.access(file, os.R_OK):  # noqa: PTH113
        return False
    return not file.parent.stat().st_mode & stat.S_ISVTX or file.lstat().st_uid == os.getuid()


@lru_cache(maxsize=64)
def _table(file: Path, version: Version | None) -> Any:
    """Each state of a file is parsed once, however often a command asks for its project."""
    if not re.search(_MENTION, documents.read_bytes(file, _MAX_BYTES)):
        return None
    import tomllib

    try:
        data: Any = tomllib.loads(documents.read_text(file, _MAX_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise MusterError(f"{file}: {error}") from None
    for name in ("tool", "muster"):
        items = data.items() if isinstance(data, dict) else ()
        data = next((value for key, value in items if normal_key(key) == name), None)
    return data


def _read(table: Fields, folder: Path) -> Project:
    packs = table.get("packs", fields.each(partial(_files, folder)), ())
    return Project(
        tuple(dict.fromkeys(file for files in packs for file in files)),
        table.get("plugins", fields.each(partial(_plugin, folder)), ()),
        table.get("known", partial(_one_file, folder), None),
    )


def _files(folder: Path, value: Any) -> list[Path]:
    import glob

    if (path := folder / (name := fields.path(value))).is_file():
        return [path]
    matches = (folder / match for match in sorted(glob.glob(name, root_dir=folder, recursive=True)))  # noqa: PTH207
    if not (files := [path for path in matches if path.is_file()]):
        raise Invalid(f"no file in {folder} matches {name!r}")
    return files


def _one_file(folder: Path, value: Any) -> Path | None:
    if len(files := [f for files in fields.each(partial(_files, folder))(value) for f in files]) > 1:
        raise Invalid(f"expected one file, not {len(files)}")
    return next(iter(files), None)


def _plugin(folder: Path, value: Any) -> str:
    """An installed plugin's name, a module's name or a Python file. Return the name of the plugin."""
    from importlib.util import find_spec

    if (name := fields.path(value)).endswith(".py") or "/" in name:
        path = Path(os.path.normpath(folder / name))
        if not path.exists():
            raise Invalid(f"{path} does not exist")
        module = path.parent if path.name == "__init__.py" else path.with_suffix("")
        name, home = module.name, module.parent
        while (home / "__init__.py").is_file() and home != home.parent:
            name, home = f"{home.name}.{name}", home.parent
        plugins.add_module(name, home)
    elif name not in (installed := plugins.installed_names()):
        top = name.partition(".")[0]
        homes = (h for h in (folder / "src", folder) if (h / f"{top}.py").is_file() or (h / top).is_dir())
        if not top.isidentifier() or not ((found := next(homes, None)) or find_spec(top)):
            raise Invalid(unknown("plugin or module", name, installed))
        plugins.add_module(name, found)
    return name
