"""The entry points in the group `muster`. importlib.metadata would take a quarter of a query's time."""

import importlib
import os
import re
import sys
from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

from msgspec import Struct

_METADATA = {".dist-info": "METADATA", ".egg-info": "PKG-INFO"}


class EntryPoint(Struct, frozen=True):
    name: str
    value: str
    distribution: str
    version: str

    def load(self) -> Any:
        module, _, attributes = self.value.partition("[")[0].partition(":")
        return reduce(getattr, attributes.replace(".", " ").split(), importlib.import_module(module.strip()))


def find() -> Iterator[EntryPoint]:
    """Of two distributions with one name, the first on `sys.path` counts."""
    seen = set()
    for folder in sys.path:
        try:
            children = os.listdir(folder or ".")  # noqa: PTH208
        except OSError:
            continue
        for child in sorted(child for child in children if child.endswith(tuple(_METADATA))):
            if (
                name := re.sub(r"[_.]+", "_", child.rpartition(".")[0].partition("-")[0].lower())
            ) not in seen:
                seen.add(name)
                yield from _declared(f"{folder or '.'}/{child}")


def _declared(folder: str) -> Iterator[EntryPoint]:
    if section := _text(f"{folder}/entry_points.txt").partition("[muster]")[2].partition("\n[")[0]:
        metadata = _text(f"{folder}/{_METADATA[Path(folder).suffix]}")
        found = [re.search(rf"(?mi)^{key}: *(\S+)", metadata) for key in ("Name", "Version")]
        for name, value in re.findall(r"(?m)^\s*([^#=\s][^=\n]*?)\s*=(.*)", section):
            yield EntryPoint(name, value.strip(), *(field[1] if field else "?" for field in found))


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            return file.read().decode(errors="replace")
    except OSError:
        return ""
