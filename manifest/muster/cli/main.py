"""The `muster` command. Every subcommand comes from a plugin."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from muster.errors import MusterError
from muster.plugins import Plugins
from muster.terminal import warn

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_NOTHING_RAN = 5
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    plugins = Plugins()
    parser = argparse.ArgumentParser(
        prog="muster", description="Check precompiled GPU kernels against their own contracts."
    )
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for command in plugins.commands.values():
        subparser = commands.add_parser(
            command.name, help=command.help, description=command.help, allow_abbrev=False
        )
        with plugins.blaming(plugins.provider(f"command {command.name}")):
            command.configure(subparser)
    try:
        arguments = parser.parse_args(argv)
    except SystemExit:
        for plugin in plugins.all:  # The command that was asked for may be a broken plugin's.
            if plugin.state == "broken":
                warn(plugin)
        raise
    if arguments.version:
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
    except (MusterError, OSError) as error:
        warn(error)
        return EXIT_USAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
