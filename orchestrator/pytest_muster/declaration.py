"""Declaring typed tests in a Python test module."""

import os
from collections.abc import Iterable, Sequence
from typing import Any


class Declaration:
    """A suite's keys, kept unread until pytest collects them."""

    def __init__(self, keys: dict[str, Any], packs: list[str | os.PathLike[str]], plugins: list[str]) -> None:
        self.keys, self.packs, self.plugins = keys, packs, plugins


def typed_tests(
    *,
    types: Sequence[Sequence[str] | str] | None = None,
    op: str | None = None,
    epilogue: str | None = None,
    sizes: Sequence[Any] | None = None,
    packs: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] = (),
    plugins: Iterable[str] | str = (),
    **keys: Any,
) -> object:
    """Assign the result to a name in a test module, and each tuple runs on every instance that matches it.

    The keywords are a suite file's keys. Relative paths in `packs` start at the module's folder.
    """
    return Declaration(
        {"types": types, "op": op, "epilogue": epilogue, "sizes": sizes, **keys},
        [packs] if isinstance(packs, str | os.PathLike) else list(packs),
        [plugins] if isinstance(plugins, str) else list(plugins),
    )
