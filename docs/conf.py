"""Sphinx configuration."""

import subprocess
import sys
from pathlib import Path

import uhecr

project = "uhecr"
release = uhecr.__version__
copyright = "2027, the uhecr developers"

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_gallery.gen_gallery",
    "matplotlib.sphinxext.plot_directive",
]
exclude_patterns = ["_build", "examples"]
templates_path = ["_templates"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

autosummary_ignore_module_all = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_rtype = False

plot_formats = [("png", 110)]
plot_include_source = True
plot_html_show_formats = plot_html_show_source_link = False

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "ignore_pattern": r"square_array\.py",
    "within_subsection_order": "FileNameSortKey",
    "ignore_repr_types": r"matplotlib",
    "download_all_examples": False,
    "show_signature": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = "uhecr"
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 6}

# The command line's page shows the commands' own help.
_COMMANDS = (
    "simulate showers,simulate skies,import showers,import skies,train,predict,interpret,info"
)
(_generated := Path(__file__).with_name("generated")).mkdir(exist_ok=True)
with (_generated / "commands.txt").open("w", encoding="utf-8") as _page:
    for _command in _COMMANDS.split(","):
        _help = subprocess.check_output(
            [sys.executable, "-m", "uhecr", *_command.split(), "--help"], encoding="utf-8"
        )
        print(f"### uhecr {_command}\n\n```text\n{_help}```\n", file=_page)

# The pretrained networks' page shows their own cards.
with (_generated / "cards.txt").open("w", encoding="utf-8") as _page:
    for _name in uhecr.models.PRETRAINED:
        _card = uhecr.models.pretrained(_name).notes
        print(f"### {_name}\n\n{_card['limits']}\n\n```sh\n{_card['command']}\n```\n", file=_page)
        _rows = {"examples seen": f"{_card['examples_seen']:,}"} | _card["scores"]
        _rows |= {
            f"trained {k}": "{:g} to {:g}".format(*v)
            for k, v in _card.get("trained_range", {}).items()
        }
        print("| Quantity | Value |\n|---|---|", file=_page)
        for _key, _value in _rows.items():
            _text = (
                ", ".join(f"{k} {v:g}" for k, v in _value.items())
                if isinstance(_value, dict)
                else _value
            )
            print(f"| {_key} | {_text} |".replace("_", " "), file=_page)
        print(file=_page)
