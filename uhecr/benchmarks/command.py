"""Command lines from flags and TOML files, on which a mistake ends in one line."""

import io
import os
import re
import sys
import tomllib
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import tyro

_MISTAKES = ValueError, OSError, FloatingPointError, ImportError, MemoryError


def read_recipe(path: Path) -> dict[str, Any]:
    """Return the settings in a TOML file."""
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from error


def _flags(settings: dict[str, Any]) -> list[str]:
    """Spell settings as flags; ``kind`` is the subcommand."""
    words = [str(settings.pop("kind"))] if "kind" in settings else []
    for key, value in settings.items():
        name = key.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif isinstance(value, dict):
            words += [f"--{name}", *(str(word) for pair in value.items() for word in pair)]
        else:
            words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
    return words


def _with_recipe(args: Sequence[str]) -> list[str]:
    """Put the flags of a TOML file, named first or after ``--config``, before all other flags."""
    args = [
        word
        for arg in args
        for word in (arg.split("=", 1) if arg.startswith("--config=") else [arg])
    ]
    first = next((k for k, arg in enumerate(args) if arg.startswith("-")), len(args))
    words, flags = args[:first], args[first:]
    if "--config" in flags[:-1]:
        at = flags.index("--config")
        path, flags = flags[at + 1], flags[:at] + flags[at + 2 :]
    elif words and words[-1].lower().endswith(".toml"):
        path = words.pop()
    else:
        return args
    given = _flags(read_recipe(Path(path)))
    return words + given[bool(given and given[0] in words) :] + flags


def parse(options: Any, args: Sequence[str] | None, **settings: Any) -> Any:
    """Return the ``options`` that a command line gives, and raise its mistakes as ValueError."""
    words = _with_recipe(sys.argv[1:] if args is None else args)
    try:
        with redirect_stderr(panel := io.StringIO()):
            return tyro.cli(options, args=words, **settings)
    except SystemExit as stop:
        if not stop.code:
            raise
    text = re.sub(r"\x1b\[[\d;]*m", "", panel.getvalue()).split("\n", 1)[-1]
    cause = re.split("──", text)[0].replace("│", " ")
    raise ValueError(f"{' '.join(cause.split())}; see --help")


def run_command(command: Callable[[], None]) -> None:
    """Run a command without a display. A user's mistake ends in one line, and exit status 1."""
    os.environ.setdefault("MPLBACKEND", "agg")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        command()
    except _MISTAKES as error:
        message = " ".join(str(error).split()) or type(error).__name__
        sys.exit(f"error: {message.replace('overwrite=True', '--overwrite')}")
    except KeyboardInterrupt:
        print("Interrupted; the same command resumes.", file=sys.stderr)
        sys.exit(130)
