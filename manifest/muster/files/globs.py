"""Finding which of thousands of globs match a name, without trying each."""

import fnmatch
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

#: Longer literals are cut up, which bounds the nesting of the pattern that finds them.
_PIECE = 64


class _Node:
    def __init__(self) -> None:
        self.children: dict[str, _Node] = {}
        self.globs: list[str] = []


class GlobIndex:
    """A trie of the globs' literal pieces.

    One scan of a name finds which pieces it holds. A glob is tried only if the name holds all of its pieces.
    """

    def __init__(self, globs: Iterable[str]) -> None:
        self._exact = set(globs)
        self._root = _Node()
        pieces: set[str] = set()
        for glob in self._exact:
            if len(literals := re.split(r"(?s)[*?]|\[.*", glob)) > 1:
                node = self._root
                for piece in (
                    text[at : at + _PIECE] for text in literals for at in range(0, len(text), _PIECE)
                ):
                    pieces.add(piece)
                    node = node.children.setdefault(piece, _Node())
                node.globs.append(glob)
        self._longest = re.compile(f"(?=({_any_of(sorted(pieces))}))" if pieces else r"\A(?!)")
        self._starts = {
            piece: [piece[:end] for end in range(1, len(piece) + 1) if piece[:end] in pieces]
            for piece in pieces
        }
        self._compiled = lru_cache(maxsize=None)(lambda glob: re.compile(fnmatch.translate(glob)))

    def matching(self, name: str) -> set[str]:
        """The globs that match `name`, or are equal to it."""
        found = {name} & self._exact
        present = {piece for longest in self._longest.findall(name) for piece in self._starts[longest]}
        nodes = [self._root]
        for node in nodes:
            if node.globs:
                found.update(glob for glob in node.globs if self._compiled(glob).match(name))
            nodes += [node.children[piece] for piece in present if piece in node.children]
        return found


def _any_of(words: Sequence[str]) -> str:
    """A pattern that matches the longest possible of some sorted words. Common prefixes are factored out."""
    shared = os.path.commonprefix(words)  # noqa: RUF071
    rests = [word[len(shared) :] for word in words if word != shared]
    branches = [_any_of(list(group)) for _, group in itertools.groupby(rests, lambda rest: rest[0])]
    return re.escape(shared) + (f"(?:{'|'.join(branches)}){'?' * (words[0] == shared)}" if rests else "")
