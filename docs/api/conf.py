"""Sphinx builds the API reference from the docstrings: ``make docs``."""

project = "a2a_flask"
extensions = ["sphinx.ext.autodoc"]
autodoc_default_options = {"members": True, "undoc-members": True, "member-order": "bysource"}
autodoc_preserve_defaults = True
html_sidebars = {"**": ["localtoc.html", "searchfield.html"]}
