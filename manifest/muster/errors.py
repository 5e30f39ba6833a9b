"""Errors whose message is all that a user needs to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

Key = str | int

SPLIT_ADVICE = (
    "Inside [ ] or { }, YAML splits at every comma: put the value in quotes, or leave the outer brackets "
    "out, as in `grid: cdiv(m, 64), 1`"
)
_CHOICES_WIDTH = 320


def storable(text: str) -> str:
    """Text with the bytes of any path that is not UTF-8 spelt out, so that it can be sent and stored."""
    return text.encode(errors="backslashreplace").decode()


class MusterError(Exception):
    """Bad usage or bad input."""

    def __str__(self) -> str:
        return storable(super().__str__())


class Unavailable(MusterError):
    """A plugin lacks its extra, driver, device or compiler. This is not a failure."""


class Unusable(Unavailable):
    """A device is present, but cannot be used. This fails a sweep that names kernels for it."""


class UnknownTarget(Unavailable):
    """No backend or vendor knows a target, so no machine would ever check its instances."""


class Unsupported(MusterError):
    """An instance cannot run a problem, for the reason given."""


class BuildError(MusterError):
    """A source did not compile."""


class Invalid(MusterError):
    """A bad value in a document. `path` leads to it, so that its line can be named."""

    def __init__(self, message: str, *path: Key) -> None:
        super().__init__(message)
        self.path = path


@contextmanager
def under(*path: Key) -> Iterator[None]:
    """Place every error that is raised inside at `path` in the document being read."""
    try:
        yield
    except Invalid as error:
        error.path = (*path, *error.path)
        raise


def closest(word: str, known: Iterable[str]) -> str | None:
    import difflib

    return next(iter(difflib.get_close_matches(word.lower(), list(known), n=1)), None)


def unknown(kind: str, word: object, known: Iterable[str], guess: bool = True) -> str:
    """Say that `word` is not a known `kind`, and either what was probably meant or what is known."""
    choices = sorted(known)
    if isinstance(word, str) and len(word) > 400:
        word = word[:400] + "…"
    if guess and (close := closest(str(word), choices)):
        return f"unknown {kind} {word!r}; did you mean {close!r}?"
    shown = ", ".join(choices)
    if len(shown) > _CHOICES_WIDTH:
        shown = shown[:_CHOICES_WIDTH].rpartition(", ")[0] + ", …"
    return f"unknown {kind} {word!r}; " + (f"choose from {shown}" if choices else "there are none")
