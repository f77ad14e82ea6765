"""Sphinx's settings. `make docs` runs it on the folder that gather.py fills."""

import re
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
sys.path.insert(0, str(HERE))

project = "Pumice"
(release,) = re.findall(r'PUMICE_VERSION "(.*)"', (ROOT / "include/pumice/status.h").read_text())
extensions = ["myst_parser", "hawkmoth", "headers", "autoapi.extension", "sphinx.ext.napoleon"]

# A page must look here as it does on a code host.
myst_heading_anchors = 6
highlight_language = "none"
smartquotes_action = "D"  # only dashes, for those that Sphinx puts after a parameter's name

# AutoAPI reads the sources without running them, so it needs neither the library nor PyTorch.
autoapi_dirs = ["marked/python/pumice"]
autoapi_options = ["members", "imported-members"]
autoapi_add_toctree_entry = False
autoapi_member_order = "groupwise"
autoapi_root = "python"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"
default_role = "py:obj"
maximum_signature_line_length = 80

html_theme = "furo"
html_title = f"Pumice {release}"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = False
html_show_copyright = False


def autoapi_prepare_jinja_env(environment: Any) -> None:
    environment.finalize = lambda value: str(value).replace("collections.abc.", "")
