"""No layer includes from one above it. The order is read from docs/architecture.md."""

import re

from support import ROOT

PUBLIC = "include/pumice/"
PUBLIC_ONLY = ("bindings/", "src/compat/", "src/mpi/")


def ranks():
    """Each layer's folder, and its row in the table, from the top."""
    table = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, flags=re.M)
    return {name: n for n, row in enumerate(rows) for name in re.findall(r"`([\w/]+/)", row)}


RANKS = ranks()


def layer_of(path):
    return next((name for name in RANKS if str(path.relative_to(ROOT)).startswith(name)), None)


def sources():
    folders = ("bindings", "cli", "include", "kernels", "src")
    return [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]")]


def includes():
    for path in sources():
        for name in re.findall(r'^\s*#\s*include ["<](.*?)[">]', path.read_text(), flags=re.M):
            places = (
                folder / name for folder in (path.parent, ROOT / "include", ROOT / "src", ROOT)
            )
            if header := next((place for place in places if place.is_file()), None):
                yield path, header.resolve()


def test_every_source_has_a_layer():
    assert [path for path in sources() if not layer_of(path)] == []


def test_no_layer_includes_upward():
    pairs = list(includes())
    assert len(pairs) > len(sources())
    assert [(a, b) for a, b in pairs if RANKS[layer_of(b)] < RANKS[layer_of(a)]] == []


def test_the_outer_libraries_use_only_the_public_interface():
    outer = [(a, b) for a, b in includes() if layer_of(a).startswith(PUBLIC_ONLY)]
    assert outer
    assert [(a, b) for a, b in outer if layer_of(b) not in (layer_of(a), PUBLIC)] == []
