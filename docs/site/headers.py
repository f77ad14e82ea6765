"""Makes the C reference from the public headers, with Hawkmoth.

Hawkmoth wants a /** comment */ in reStructuredText before each name. The headers are written to be
read as they are: in plain words, with a comment beside a line, or above a run of declarations that
ends at a blank line or at the next comment. So Hawkmoth is given copies with the comments moved.
As a Sphinx extension, this file then joins the entries that share a comment.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clang.cindex import Cursor, CursorKind, Index, TranslationUnit, TypeKind
from hawkmoth.util.compiler import get_include_args
from sphinx import addnodes

SHARED = "As above."  # stands for the comment of the declaration before
JOINER = "\\ "  # an escaped space, which lets markup touch other text
KERNEL_HEADERS = ("kernel.h", "math.h")
COMMENT = re.compile(r"/\*.*?\*/", flags=re.S)
INLINE = re.compile(
    r"`(?P<quoted>[^`]+)`|(?P<setting>\$PUMICE_\w+|PUMICE_\w+=\w+)"
    r'|(?<![\w/<"])(?P<name>(?:pumice|PUMICE)_\w+)\b(?![*(])|[*|\\`]|_\b'
)

# The reference is built without MPI, and without `pumice cc`.
MPI_H = "typedef struct MPI_Communicator *MPI_Comm;\n"
FLAGS = ["-DPUMICE_BLOCK_THREADS=256", "-w"]

INDEX = """\
C reference
===========

These pages are made from the headers' own comments. ``<pumice/pumice.h>`` includes every header but
``mpi.h``, which belongs to ``libpumice_mpi``, and ``kernel.h`` and ``math.h``, which are for
kernels. :doc:`/docs/c-interface` is the introduction.

.. list-table::
   :header-rows: 1

   * - Header
     - Holds
{rows}
.. toctree::
   :hidden:
   :glob:

   pumice/*
"""


# ---- Comments ----


def words_of(comment: str) -> str:
    return re.sub(r"^ *\*( |$)", "", comment[2:-2].strip(), flags=re.M)


def as_markup(words: str) -> str:
    """Indented paragraphs are code, and the library's names are links."""
    markup, in_code = [], False
    for paragraph in words.split("\n\n"):
        if heading := re.fullmatch(r"---- (.*) ----", paragraph):
            markup.append(f"{heading[1]}\n{'-' * len(heading[1])}")
        elif paragraph.startswith("    "):
            markup.append(paragraph if in_code else f"::\n\n{paragraph}")
        else:
            markup.append(INLINE.sub(inline_markup, paragraph))
        in_code = paragraph.startswith("    ")
    return "\n\n".join(markup)


def inline_markup(found: re.Match[str]) -> str:
    if code := found["quoted"] or found["setting"]:
        return f"{JOINER}``{code}``{JOINER}"
    if name := found["name"]:
        return f"{JOINER}:c:expr:`{name}`{JOINER}"
    return f"\\{found[0]}"


def for_hawkmoth(words: str) -> str:
    lines = as_markup(words).splitlines()
    return "/**\n" + "".join(f" * {line.removesuffix(JOINER)}\n" for line in lines) + " */"


class Comments:
    """A header's comments, by the line that each stands above or beside."""

    def __init__(self, text: str) -> None:
        self.above: dict[int, re.Match[str]] = {}
        self.beside: dict[int, re.Match[str]] = {}
        for found in COMMENT.finditer(text):
            lines = text[: found.start()].split("\n")
            if lines[-1].strip():
                self.beside[len(lines)] = found
            else:
                self.above[len(lines) + found[0].count("\n") + 1] = found

    def assign(self, siblings: list[Cursor]) -> Iterator[tuple[Cursor, str]]:
        """Each declaration and its members, with their words. What is used is forgotten."""
        last_line, in_run = 0, False
        for cursor in siblings:
            line = cursor.extent.start.line
            above, beside = self.above.pop(line, None), self.beside.pop(line, None)
            words = "\n\n".join(words_of(found[0]) for found in (above, beside) if found)
            if line == last_line or (in_run and not words and line == last_line + 1):
                words = SHARED
            else:
                in_run = bool(above and not beside)
            last_line = cursor.extent.end.line
            yield cursor, words
            if cursor.kind in (CursorKind.STRUCT_DECL, CursorKind.ENUM_DECL):
                yield from self.assign(
                    [c for c in cursor.get_children() if c.kind.is_declaration()]
                )


# ---- Headers ----


def promised(unit: TranslationUnit, names: set[str]) -> list[Cursor]:
    """The header's own declarations that are in the recorded interface, once each and in order."""
    found: dict[str, Cursor] = {}
    for cursor in unit.cursor.get_children():
        is_own = cursor.location.file and cursor.location.file.name == unit.spelling
        is_opaque = cursor.kind == CursorKind.STRUCT_DECL and not cursor.is_definition()
        is_use = cursor.kind == CursorKind.MACRO_INSTANTIATION
        if is_own and not is_opaque and not is_use and cursor.spelling in names:
            if cursor.kind == CursorKind.FUNCTION_DECL:  # it may be wrapped in a macro of its name
                found.pop(cursor.spelling, None)
            found.setdefault(cursor.spelling, cursor)
    return sorted(found.values(), key=lambda cursor: cursor.location.offset)


def with_comments_moved(text: str, declarations: list[Cursor]) -> str:
    comments, edits = Comments(text), []
    for cursor, words in comments.assign(declarations):
        start, end = cursor.extent.start.offset, cursor.extent.end.offset
        if cursor.kind == CursorKind.TYPEDEF_DECL and is_function(cursor):
            more = f"\n\n    {' '.join(text[start:end].split())};"  # Hawkmoth gives only its name
        else:
            more = "Set it to the struct's `sizeof`." if cursor.spelling == "size" else ""
        place = cursor.location.offset
        edits.append((place, for_hawkmoth(words + more)))

    # What stands over no declaration is the page's own text: its opening, and its headings.
    lines = ["", *text.split("\n")]
    for line, found in comments.above.items():
        if not lines[line] or lines[line].startswith("#ifndef"):
            edits.append((found.end(), for_hawkmoth(words_of(found[0])) + "/**/"))
    for place, comment in sorted(edits, reverse=True):
        text = text[:place] + comment + text[place:]
    return text


def is_function(typedef: Cursor) -> bool:
    return bool(typedef.underlying_typedef_type.kind == TypeKind.FUNCTIONPROTO)


def read_header(path: Path) -> str:
    text = path.read_text()
    if path.name == "kernel.h":  # users reach vector.h only through it, so they share a page
        vectors = re.sub(r"/\* ---- .* ---- \*/", "", (path.parent / "kernel/vector.h").read_text())
        text = text.replace('#include "pumice/kernel/vector.h"', "")
        text += f"\n/* ---- Loads and stores ---- */\n\n{vectors}"
    # Hawkmoth cannot spell the type of a member whose enum has no name.
    return re.sub(r"  enum \{ (.*) \} (\w+);", r"  int \2; /* An enum of \1. */", text)


def write_reference(root: Path, folder: Path) -> None:
    """Writes the pages to folder/include, and the headers' copies to folder/marked."""
    names = set(re.findall(r"\w+", (root / "tests/interface/c.txt").read_text())) - {"PUMICE_API"}
    marked, pages, rows = folder / "marked", folder / "include/pumice", ""
    for made in (marked / "pumice", pages):
        made.mkdir(parents=True)
    (marked / "mpi.h").write_text(MPI_H)
    (marked / "include").symlink_to(root / "include")
    flags = [*clang_flags(folder), *get_include_args("cc")]

    for path in sorted((root / "include/pumice").glob("*.h")):
        text, copy = read_header(path), marked / "pumice" / path.name
        copy.write_text(text)
        unit = Index.create().parse(
            copy, flags, options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
        )
        copy.write_text(with_comments_moved(text, promised(unit, names)))
        scope = ".. c:namespace:: kernel\n" if path.name in KERNEL_HEADERS else ""
        title = f"{path.name}\n{'=' * len(path.name)}\n"
        (pages / f"{path.name}.rst").write_text(f"{title}\n{scope}.. c:autodoc:: {path.name}\n")
        opening = re.split(r"\.\s|\.$", words_of(COMMENT.findall(text)[0]))[0]
        rows += f"   * - :doc:`pumice/{path.name}`\n     - {as_markup(' '.join(opening.split()))}\n"
    (folder / "include/pumice.rst").write_text(INDEX.format(rows=rows))


def clang_flags(folder: Path) -> list[str]:
    return [*FLAGS, f"-I{folder}/marked", f"-I{folder}/marked/include"]


# ---- The extension ----


def configure_hawkmoth(app: Any, config: Any) -> None:
    config.hawkmoth_root = str(app.srcdir / "marked/pumice")
    config.hawkmoth_clang, config.hawkmoth_compiler = clang_flags(app.srcdir), "cc"


def join_entries(app: Any, document: Any) -> None:
    """Moves the signature of an entry that shares a comment up to the entry that has it."""
    for entry in list(document.findall(addnodes.desc)):
        *signatures, content = entry.children
        if entry["objtype"] in ("member", "enumerator"):  # they would swamp the page's contents
            entry["no-contents-entry"] = True
        if content.astext() == SHARED:
            before = entry.parent.children[: entry.parent.index(entry)]
            owner = next(node for node in reversed(before) if isinstance(node, addnodes.desc))
            owner[-1:-1] = signatures
            entry.parent.remove(entry)


def setup(app: Any) -> None:
    app.connect("config-inited", configure_hawkmoth)
    app.connect("doctree-read", join_entries, priority=400)  # before the contents are listed
