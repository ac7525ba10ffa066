"""The attention study's command."""

from uhecr.benchmarks.attention.options import Options
from uhecr.benchmarks.command import parse, run_command


def main() -> None:
    """Read the command line before the slow imports, and run the study."""
    options = parse(Options, None, prog="python -m uhecr.benchmarks.attention")
    from uhecr.benchmarks.attention.steps import run

    run(options)


if __name__ == "__main__":
    run_command(main)
