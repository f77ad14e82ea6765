"""Fills a folder with the site's sources: gather.py FOLDER.

The folder mirrors the checkout, so that the pages' links hold both there and on a code host. What a
link reaches on a code host becomes a page here: a header its reference, and a source file its
listing. The navigation is the README's table of pages, so a page that it lacks is an error.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import headers

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
LINK = re.compile(r"\[([^\]]+)\]\(([^):#]+)[)#]")
LEXERS = {
    ".c": "c",
    ".h": "c",
    ".f90": "fortran",
    ".F90": "fortran",
    ".inc": "fortran",
    ".py": "python",
}


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def navigation(readme: str) -> Iterator[str]:
    """A group of the sidebar for each table under "Manual", named by its first heading."""
    for table in re.findall(r"(?:^\|.*\n)+", readme.split("\n## Manual\n")[1], flags=re.M):
        caption, _, *cells = (row.split("|")[1].strip() for row in table.splitlines())
        pages = "".join(f"{title} <{page}>\n" for title, page in LINK.findall(" ".join(cells)))
        yield f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}```\n"


def listing(path: Path) -> str:
    """The page for a source file, or for a folder of them."""
    if path.is_dir():
        body = "".join(f"- `{file.name}`\n" for file in sorted(path.iterdir()))
    else:
        body = f"````{LEXERS.get(path.suffix, 'text')}\n{path.read_text()}````\n"
    return f"---\norphan: true\n---\n# {path.relative_to(ROOT)}\n{body}"


def copy_package(folder: Path) -> None:
    """AutoAPI drops names that it meets in a cycle of imports, and shows a type under the private
    module that defines it. So it reads a copy in which only the packages import from the rest."""
    for path in (ROOT / "bindings/python").rglob("*.py"):
        source = "pumice" if path.name == "__init__.py" else r"pumice\S*"
        text = re.sub(rf"from {source} import (\([^)]*\)|.*)", "pass", path.read_text())
        write(folder / path.relative_to(ROOT / "bindings/python"), text)


def gather(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(ROOT / "docs", folder / "docs", ignore=shutil.ignore_patterns("site", "*.csv"))
    shutil.copy(ROOT / "CONTRIBUTING.md", folder)
    readme = (ROOT / "README.md").read_text()
    write(folder / "index.md", readme + "".join(navigation(readme)))
    write(folder / "bindings/python/pumice.md", (HERE / "python.md").read_text())
    write(folder / "bindings/fortran.md", (HERE / "fortran.md").read_text())
    headers.write_reference(ROOT, folder)
    copy_package(folder / "marked/python")

    for page in list(folder.rglob("*.md")):
        text = page.read_text()
        for _, link in LINK.findall(text):
            name = os.path.normpath(page.parent.relative_to(folder) / link)
            is_there = any((folder / f"{name}{suffix}").is_file() for suffix in ("", ".md", ".rst"))
            if not is_there and name != "README.md" and (ROOT / name).exists():
                write(folder / f"{name}.md", listing(ROOT / name))
        page.write_text(re.sub(r"(\]\([./]*)README\.md", r"\1index.md", text))


if __name__ == "__main__":
    gather(Path(sys.argv[1]))
