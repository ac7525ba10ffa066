"""The ``uhecr`` command. Each subcommand is a thin call of the public API."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

from tyro.conf import subcommand

import uhecr
from uhecr.benchmarks.command import parse, run_command
from uhecr.cli.files import ImportShowers, ImportSkies, Info
from uhecr.cli.networks import Interpret, Predict, Train
from uhecr.cli.simulation import SimulateShowers, SimulateSkies


def _kinds(showers: type, skies: type) -> Any:
    return Annotated[showers, subcommand("showers")] | Annotated[skies, subcommand("skies")]


_COMMANDS = {
    "simulate": (_kinds(SimulateShowers, SimulateSkies), "Simulate showers or skies into a store."),
    "import": (_kinds(ImportShowers, ImportSkies), "Bring your own showers or skies into a store."),
    "train": (Train, "Train a network, and save it."),
    "predict": (Predict, "Apply a network to data."),
    "interpret": (Interpret, "Write a report on what a network has learned."),
    "info": (Info, "Check and describe a store, a model or a study."),
}
_HELP = """usage: uhecr COMMAND [SETTINGS.toml] [OPTIONS]

{}

uhecr COMMAND --help lists the options. A TOML file may hold any of them; flags override it."""


def _dispatch(args: Sequence[str]) -> None:
    if not args or args[0] in ("-h", "--help"):
        print(
            _HELP.format("\n".join(f"  {name:11}{text}" for name, (_, text) in _COMMANDS.items()))
        )
    elif args[0] == "--version":
        print(uhecr.__version__)
    elif args[0] not in _COMMANDS:
        raise ValueError(f"the command must be one of {', '.join(_COMMANDS)}; got {args[0]!r}")
    else:
        parse(_COMMANDS[args[0]][0], args[1:], prog=f"uhecr {args[0]}").run()


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line, by default that of the process."""
    run_command(lambda: _dispatch(sys.argv[1:] if args is None else args))
