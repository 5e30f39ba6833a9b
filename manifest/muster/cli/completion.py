"""Completion in a shell, by argcomplete. The shell asks Muster each time, so it knows plugins' commands."""

import argparse
import os
from collections.abc import Iterable
from typing import Any

from muster.catalogue.plugins import Plugins
from muster.cli.parser import make_parser


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), type=str.lower)
    parser.epilog = (
        'Add `eval "$(muster completion bash)"` to ~/.bashrc, the same for zsh to ~/.zshrc after compinit, '
        "or `muster completion fish | source` to config.fish."
    )


def run(arguments: argparse.Namespace) -> int:
    from argcomplete.shell_integration import shellcode

    print(shellcode(["muster"], shell=arguments.shell))
    return 0


def complete(plugins: Plugins) -> None:
    """Answer the shell's script, and exit."""
    import argcomplete
    from argcomplete.completers import FilesCompleter

    def values(action: argparse.Action, **context: Any) -> Iterable[str]:
        match action.dest:
            case "plugin":
                return [plugin.name for plugin in plugins.all]
            case "suite":
                return list(plugins.suites)
            case "op":
                return list(plugins.operations)
        return list(FilesCompleter()(action=action, **context))

    parser = make_parser(plugins, os.environ["COMP_LINE"].split()[1:])
    argcomplete.autocomplete(parser, always_complete_options=False, default_completer=values)  # type: ignore[arg-type]
