"""The `jaxbandit` command."""

import argparse
from collections.abc import Sequence

from jaxbandit._cli import paper, trial
from jaxbandit._version import __version__


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="jaxbandit", description="Simulate risk-aware bandits.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in (("paper", paper), ("trial", trial)):
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except (ValueError, OSError, MemoryError) as error:
        parser.exit(2, f"jaxbandit: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "jaxbandit: interrupted\n")
