"""The options that name problems."""

import argparse
from pathlib import Path

from muster.errors import Invalid, MusterError
from muster.model import problems
from muster.model.problems import AXES, Problem
from muster.model.signature import SCALARS

_HELP = {"group_sizes": "how rows are divided among groups: even, skewed, or each group's, as in 3+0+5"}


def add_sizes(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("problems (lists such as 8,72; sizes also as 8:520:32, inclusive)")
    for name in AXES:
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        group.add_argument(
            *spellings,
            action="append",
            metavar="VALUES" if name in SCALARS else "SIZES",
            help=_HELP.get(name),
        )
    group.add_argument(
        "--problems",
        action="append",
        type=Path,
        metavar="FILE",
        help="a CSV with columns m, n, k, …, or a list from AITER, hipBLASLt or TunableOp (repeatable); "
        "the options above replace its columns",
    )


def problems_of(arguments: argparse.Namespace) -> list[Problem]:
    """The problems that the size options name; none if no such option is given."""
    axes = {}
    for name in AXES:
        if given := getattr(arguments, name):
            try:
                specs = given if name == "group_sizes" else [",".join(given)]
                parsed = [problems.parse_axis(name, spec) for spec in specs]
                axes[name] = parsed[0] if len(parsed) == 1 else [value for own in parsed for value in own]
            except Invalid as error:
                raise MusterError(f"--{name.replace('_', '-')}: {error}") from None
    if not arguments.problems:
        return problems.grid(axes) if axes else []
    from muster.files.shapes import read_shapes

    return problems.crossed([problem for path in arguments.problems for problem in read_shapes(path)], axes)
