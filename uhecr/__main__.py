"""``python -m uhecr`` is the ``uhecr`` command."""

from uhecr.cli import main

if __name__ == "__main__":
    main()
