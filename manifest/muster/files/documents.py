"""Reading YAML and JSON files, so that an error can name its line."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from muster.errors import Invalid, Key, MusterError
from muster.files.json_reader import JsonLines, read_json
from muster.files.syntax import MAX_DEPTH

MAX_BYTES = 1 << 30
MAX_YAML_BYTES = 64 << 20

_CHUNK = 1 << 20


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """A file's or a pipe's contents. The default limit is that of its format, JSON or YAML."""
    advice = "" if limit or is_json(path) else " for YAML; write it as JSON, in a file named *.json"
    limit = limit or (MAX_BYTES if is_json(path) else MAX_YAML_BYTES)
    try:
        if 0 < (size := path.stat().st_size) <= limit:
            return path.read_bytes()
        chunks = []
        with path.open("rb") as file:
            while size <= limit and (chunk := file.read(_CHUNK)):
                chunks.append(chunk)
                size += len(chunk)
    except OSError as error:
        raise MusterError(f"{path}: {error.strerror}") from None
    if size > limit:
        raise MusterError(f"{path}: the file is past the limit of {limit >> 20:,} MiB{advice}")
    return b"".join(chunks)


def read_text(path: Path, limit: int | None = None) -> str:
    return _text(path, read_bytes(path, limit))


def _text(path: Path, content: str | bytes) -> str:
    try:
        return (
            content if isinstance(content, str) else io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
        )
    except UnicodeDecodeError:
        raise MusterError(f"{path}: the file is not UTF-8 text") from None


@contextmanager
def parsed(path: Path, content: str | bytes) -> Iterator[Any]:
    """Yield a file's data. An `Invalid` that is raised inside becomes an error with the file and line."""
    text = _text(path, content)
    try:
        if is_json(path):
            yield read_json(path, text)
        else:
            from muster.files.yaml_reader import YamlReader

            yield YamlReader(path).read(text)
    except Invalid as error:
        raise located(path, text, error) from None
    except RecursionError:
        raise MusterError(f"{path}: nesting is past the limit of {MAX_DEPTH} levels") from None


def located(path: Path, content: str | bytes, error: Invalid) -> MusterError:
    """An error in a file that is well formed, with its line and key."""
    key = next((f"{key}: " for key in reversed(error.path) if isinstance(key, str)), "")
    return MusterError(f"{path}:{line_finder(path, _text(path, content))(error.path)}: {key}{error}")


def line_finder(path: Path, text: str) -> Callable[[Sequence[Key]], int]:
    """A function from the keys that lead to a value to the line on which it stands."""
    if is_json(path):
        return JsonLines(text)
    from muster.files.yaml_reader import YamlLines

    return YamlLines(path, text)
