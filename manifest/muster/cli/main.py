"""The `muster` command. Every subcommand comes from a plugin."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

from muster.catalogue.plugins import Plugins
from muster.errors import MusterError, unknown
from muster.terminal import warn

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_NOTHING_RAN = 5
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


class _CommandParser(argparse.ArgumentParser):
    """Refuses a stray word itself. Left to argparse, the main parser would, with the wrong usage."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        arguments, strays = super().parse_known_args(args, namespace)
        if strays:
            options = [word for action in self._actions for word in action.option_strings]
            if (stray := strays[0]).startswith("-"):
                self.error(unknown("option", stray.partition("=")[0], options))
            is_pack = "--pack" in options and stray.lower().endswith((".yaml", ".yml", ".json"))
            self.error(f"unexpected argument {stray!r}" + "; write --pack before each pack" * is_pack)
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
        if command.name == chosen or chosen not in plugins.commands or argv[0] != chosen:
            subparser = commands.add_parser(
                command.name,
                help=command.help.replace("%", "%%"),
                description=command.help,
                allow_abbrev=False,
            )
        if command.name == chosen:
            with plugins.blaming(plugins.provider(f"command {command.name}")):
                command.configure(subparser)
    return parser


def _plainly(error: OSError) -> str:
    if isinstance(error, FileExistsError) and error.filename:
        return f"{error.filename}: a file is in the way"
    cause = error.strerror or str(error)
    return f"{error.filename2 or error.filename}: {cause}" if error.filename else cause


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    plugins = Plugins()
    parser = make_parser(plugins, argv)
    try:
        if argv and not argv[0].startswith("-") and argv[0] not in plugins.commands:
            parser.error(unknown("command", argv[0], plugins.commands))
        arguments = parser.parse_args(argv)
    except SystemExit:
        for plugin in plugins.all:  # The command that was asked for may be a broken plugin's.
            if plugin.state == "broken":
                warn(plugin)
        raise
    if arguments.version:
        from importlib.metadata import version

        print(f"muster {version('kernel-muster')}")
        return 0
    if not arguments.command:
        parser.print_help(sys.stderr)
        return EXIT_USAGE
    try:
        if (provider := plugins.provider(f"command {arguments.command}")).state == "broken":
            raise MusterError(provider)
        status = plugins.commands[arguments.command].run(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except MusterError as error:
        warn(error)
        return EXIT_USAGE
    except OSError as error:
        warn(_plainly(error))
        return EXIT_USAGE
    except MemoryError:
        warn("out of memory")
        return EXIT_USAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
