"""Tests and doctests keep their deflection tables out of the user's cache."""

import os
from pathlib import Path

os.environ["UHECR_CACHE"] = str(Path(__file__).parent / ".uhecr_cache")
