"""`muster completion`. Each shell's script asks Muster what may follow, so plugins' commands are included."""

import argparse
import shlex
from collections.abc import Iterable, Sequence

from muster.catalogue.plugins import Plugins
from muster.cli.main import make_parser

_SCRIPTS = {
    "bash": """\
_muster() {
    mapfile -t COMPREPLY < <("$1" completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o default -F _muster muster""",
    "zsh": """\
_muster() {
    local -a found
    found=(${(f)"$(${~words[1]} completion zsh --line="${words[1,CURRENT-1]} $IPREFIX$PREFIX" 2>/dev/null)"})
    compset -P '--*='
    compadd -a found || _files
}
compdef _muster muster""",
    "fish": """\
function __muster_complete
    set -l found (muster completion fish --line=(commandline -cp | string collect) 2>/dev/null)
    set -q found[1]; and printf '%s\\n' $found; or __fish_complete_path (commandline -ct)
end
complete -c muster -f -a '(__muster_complete)'""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SCRIPTS, type=str.lower)
    parser.add_argument("--line", help=argparse.SUPPRESS)
    parser.epilog = (
        'Add `eval "$(muster completion bash)"` to ~/.bashrc, the same for zsh to ~/.zshrc after compinit, '
        "or `muster completion fish | source` to config.fish."
    )


def run(arguments: argparse.Namespace) -> int:
    if arguments.line is None:
        print(_SCRIPTS[arguments.shell])
        return 0
    try:
        *before, word = shlex.split(arguments.line + "\0")[1:]  # The mark keeps an empty last word.
    except ValueError:
        return 0  # Inside quotes, or still in the command's own name.
    word, prefix = word[:-1], ""
    if word.startswith("--") and "=" in word:
        option, _, word = word.partition("=")
        before.append(option)
        prefix = f"{option}=" if arguments.shell == "fish" else ""
    for choice in sorted(set(_choices(before, word))):
        if choice.startswith(word) and shlex.quote(choice) == choice:
            print(prefix + choice)
    return 0


def _choices(before: Sequence[str], word: str) -> Iterable[str]:
    """What may stand after some arguments. Where nothing is offered, the shell offers files."""
    plugins = Plugins()
    parser = make_parser(plugins, before)
    pending: argparse.Action | None = None
    position = 0
    for earlier in before:
        if earlier.startswith("-"):
            action = parser._option_string_actions.get(earlier)
            pending = action if action and action.nargs != 0 else None
        elif pending:
            pending = None
        elif isinstance(commands := _positional(parser, position), argparse._SubParsersAction):
            if earlier not in commands.choices:
                return ()
            parser, position = commands.choices[earlier], 0
        else:
            position += 1
    if not pending and word.startswith("-"):
        return [name for a in parser._actions if a.help != argparse.SUPPRESS for name in a.option_strings]
    if not (action := pending or _positional(parser, position)):
        return ()
    match action.dest:
        case _ if action.choices:
            return map(str, action.choices)
        case "plugin":
            return [plugin.name for plugin in plugins.all]
        case "suite":
            return plugins.suites
        case "op":
            return plugins.operations
    return ()


def _positional(parser: argparse.ArgumentParser, position: int) -> argparse.Action | None:
    positionals = [action for action in parser._actions if not action.option_strings]
    return positionals[position] if position < len(positionals) else None
