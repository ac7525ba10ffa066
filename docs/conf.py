"""Sphinx configuration."""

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
    "matplotlib.sphinxext.plot_directive",
]
exclude_patterns = ["_build"]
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

html_theme = "pydata_sphinx_theme"
html_title = "uhecr"
html_show_sourcelink = False
html_theme_options = {"header_links_before_dropdown": 6}
