"""The symmetry study's command."""

from uhecr.benchmarks.command import parse, run_command
from uhecr.benchmarks.symmetry.options import Options


def main() -> None:
    """Read the command line before the slow imports, and run the study."""
    options = parse(Options, None, prog="python -m uhecr.benchmarks.symmetry")
    from uhecr.benchmarks.symmetry.steps import run

    run(options)


if __name__ == "__main__":
    run_command(main)
