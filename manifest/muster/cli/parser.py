"""The parser of the `muster` command."""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from muster.catalogue.plugins import Plugins
from muster.errors import unknown
from muster.files.kinds import is_suite

_SUFFIXES = (".yaml", ".yml", ".json")


class Arguments(argparse.Namespace):
    """A command line, with the plugins that were loaded to parse it. A slot keeps those out of `vars`."""

    __slots__ = ("loaded_plugins",)

    def __init__(self, plugins: Plugins) -> None:
        self.loaded_plugins = plugins


class _CommandParser(argparse.ArgumentParser):
    """Takes packs anywhere among the options, and refuses unknown arguments with its own usage.

    argparse would print the usage of the main parser.
    """

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, strays = super().parse_known_args(args, namespace)
        options = [word for action in self._actions for word in action.option_strings]
        if stray := next((word for word in strays if word.startswith("-")), None):
            self.error(unknown("option", stray.partition("=")[0], options))
        if "pack_files" in arguments:
            self._take_files(arguments, [*vars(arguments).pop("pack_files"), *strays])
            return arguments, []
        # Python 3.11 leaves an optional positional empty if an option parts it from the one before.
        for action in self._get_positional_actions():
            if strays and action.nargs == "?" and action.type is Path and not getattr(arguments, action.dest):
                setattr(arguments, action.dest, Path(strays.pop(0)))
        if strays:
            self.error(f"unexpected argument {strays[0]!r}")
        return arguments, []

    def _take_files(self, arguments: argparse.Namespace, words: list[str]) -> None:
        if words and "instance" in arguments and _is_file(arguments.instance) and not _is_file(words[-1]):
            *words, arguments.instance = arguments.instance, *words  # The name follows its pack.
        packs = []
        for word in words:
            if not _is_file(word):
                is_name = "name" in arguments and not Path(word).exists()
                advice = f"; to select by name, write --name '*{word.strip('*')}*'" * is_name
                self.error(f"{word!r} is not a pack's file{advice}")
            if "suite" in arguments and is_suite(Path(word)):
                arguments.suite = [*arguments.suite, word]
            else:
                packs.append(word)
        arguments.pack = [*packs, *arguments.pack]


def _is_file(word: str) -> bool:
    """Whether a word is meant as a file, which may be missing or a pipe."""
    return word.lower().endswith(_SUFFIXES) or (os.path.exists(word) and not Path(word).is_dir())  # noqa: PTH110


def make_parser(plugins: Plugins, argv: Sequence[str]) -> argparse.ArgumentParser:
    """A parser that lists every command, and has the options of the one that `argv` names."""
    parser = argparse.ArgumentParser(
        prog="muster", description="Check precompiled GPU kernels against their own contracts."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", parser_class=_CommandParser)
    chosen = next((word for word in argv if not word.startswith("-")), None)
    for _, command in sorted(plugins.commands.items()):
        subparser = commands.add_parser(
            command.name, help=command.help.replace("%", "%%"), description=command.help, allow_abbrev=False
        )
        if command.name == chosen:
            with plugins.catching(plugins.provider(f"command {command.name}")):
                command.configure(subparser)
    return parser
