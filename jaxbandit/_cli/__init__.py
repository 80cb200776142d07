"""The `jaxbandit` command."""

import argparse
import io
import sys
from collections.abc import Sequence

import jax
import platformdirs

from jaxbandit._cli import paper, plan, reproduce, status, trial
from jaxbandit._version import __version__


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="jaxbandit", description="Simulate risk-aware bandits.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    modules = {
        "paper": paper,
        "reproduce": reproduce,
        "trial": trial,
        "plan": plan,
        "status": status,
    }
    for name, module in modules.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A label may be in any script.
    _keep_compiled_programs()
    try:
        args.run(args)
    except (ValueError, OSError, MemoryError) as error:
        parser.exit(2, f"jaxbandit: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "jaxbandit: interrupted\n")


def _keep_compiled_programs() -> None:
    """Cache compiled programs on disk, so that the next command starts sooner.

    Only the commands do this. Importing the library changes none of JAX's settings.
    """
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        folder = platformdirs.user_cache_path("jaxbandit") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
