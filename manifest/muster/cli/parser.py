"""The parser of the `muster` command."""

import argparse
from collections.abc import Sequence
from typing import Any

from muster.catalogue.plugins import Plugins
from muster.errors import unknown


class _CommandParser(argparse.ArgumentParser):
    """Refuses unknown arguments with its own usage. argparse would print the usage of the main parser."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, strays = super().parse_known_args(args, namespace)
        if strays:
            options = [word for action in self._actions for word in action.option_strings]
            if (stray := strays[0]).startswith("-"):
                self.error(unknown("option", stray.partition("=")[0], options))
            is_pack = "--pack" in options and stray.lower().endswith((".yaml", ".yml", ".json"))
            advice = "; write --pack before each pack" if is_pack else ""
            self.error(f"unexpected argument {stray!r}{advice}")
        return arguments, strays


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
