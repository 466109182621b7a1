import skufldl

project, release, author = "skufldl", skufldl.__version__, "the skufldl developers"
copyright = author
extensions = [
    "myst_parser",
    "numpydoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.viewcode",
    "sphinx_gallery.gen_gallery",
]
exclude_patterns = ["_build", "examples", "sg_execution_times.rst"]
templates_path = ["_templates"]
default_role = "literal"
myst_heading_anchors = 3
myst_enable_extensions = ["dollarmath"]

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "within_subsection_order": "FileNameSortKey",
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "pydata_sphinx_theme"
html_title = project
html_show_sourcelink = False
html_sidebars = {"index": []}
# A second sidebar would leave too little room for code and tables.
html_theme_options = {"secondary_sidebar_items": []}


def skip_routing(app, what, name, member, skip, options):
    """Leave out scikit-learn's metadata routing, whose docstrings link to its pages."""
    is_routing = name.endswith("_request") or name == "get_metadata_routing"
    return is_routing or None


def setup(app):
    app.connect("autodoc-skip-member", skip_routing)
