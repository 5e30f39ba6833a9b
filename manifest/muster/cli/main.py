"""The `muster` command. Every subcommand comes from a plugin."""

import io
import os
import sys
from collections.abc import Sequence

from muster.cli.importing import import_for_good
from muster.errors import MusterError, unknown
from muster.terminal import warn

EXIT_FAILURE = 1
EXIT_USAGE = 2
EXIT_NOTHING_RAN = 5
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def _message(error: OSError) -> str:
    if isinstance(error, FileExistsError) and error.filename:
        return f"{error.filename}: a file is in the way"
    cause = error.strerror or str(error)
    return f"{error.filename2 or error.filename}: {cause}" if error.filename else cause


def main(argv: Sequence[str] | None = None) -> int:
    import_for_good("muster.catalogue.manifest")  # It takes in most of the modules below.
    from importlib.metadata import version

    from muster.catalogue.plugins import Plugins
    from muster.catalogue.project import enter_project
    from muster.cli.completion import complete
    from muster.cli.parser import Arguments, make_parser

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    if "_ARGCOMPLETE" in os.environ:
        complete(Plugins())
    try:
        enter_project()
    except MusterError as error:
        warn(error)
        return EXIT_USAGE
    plugins = Plugins()
    parser = make_parser(plugins, argv)
    try:
        if argv and not argv[0].startswith("-") and argv[0] not in plugins.commands:
            parser.error(unknown("command", argv[0], plugins.commands))
        arguments = parser.parse_args(argv, Arguments(plugins))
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
    except MusterError as error:
        warn(error)
        return EXIT_USAGE
    except OSError as error:
        warn(_message(error))
        return EXIT_USAGE
    except MemoryError:
        warn("out of memory")
        return EXIT_USAGE
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
