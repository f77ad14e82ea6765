"""The interface, as lines of text: one for each fact that a user may rely on.

A line that goes is a break, and a line that comes is an addition. Renewing never removes one: the
earlier form of a list that has grown moves to the end. After an addition, renew the record from a
build with the Fortran modules and MPI:

    python3 tests/interface/record.py [BUILD]
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]

Node = dict[str, Any]


class NotBuiltError(Exception):
    """The build lacks the part that was asked about."""


def output(*command: str | Path, source: str | None = None) -> str:
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


# ---- Headers ----

# Enough of MPI for pumice/mpi.h, and the same whichever one is installed.
MPI_HEADER = "typedef struct ranks *MPI_Comm;\n"


def clang(include: Path, header: str, *options: str) -> str:
    compiler = output(ROOT / "scripts/find-llvm", "clang").strip()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mpi.h").write_text(MPI_HEADER)
        paths = (f"-I{include}", f"-I{folder}", "-DPUMICE_BLOCK_THREADS=256")
        source = f"#include <pumice/{header}>\n"
        return output(compiler, "-std=c11", *paths, *options, "-xc", "-", source=source)


def declaration(kind: str, name: str) -> str:
    """`name` where C would put it in the type `kind`, and no file's name for a nameless enum."""
    kind = re.sub(r"\(unnamed.*?\)", "{}", kind).replace("_Bool", "bool")
    at = re.search(r"(?<=\(\*)\)| __attribute__|[(\[](?!\*)|$", kind)
    assert at
    before = kind[: at.start()].rstrip()
    return f"{before}{'' if before.endswith('*') else ' '}{name}{kind[at.start() :]}"


def enumerators(enum: Node) -> Iterator[str]:
    def stated(node: Node) -> int:
        return int(node["value"]) if "value" in node else stated(node["inner"][0])

    value = -1
    for item in enum["inner"]:
        value = stated(item) if "inner" in item else value + 1
        yield f"enum {item['name']} = {value}"


def members(struct: Node, layouts: str) -> Iterator[str]:
    """Only a struct that carries its size, or that only the library makes, may grow."""
    name = struct["name"]
    pattern = rf"Type: struct {name}\n.*?Size:(\d+).*?FieldOffsets: \[(.*?)\]"
    layout = re.search(pattern, layouts, flags=re.S)
    assert layout
    fields = [node for node in struct["inner"] if node["kind"] == "FieldDecl"]
    for number, (field, bit) in enumerate(zip(fields, layout[2].split(","), strict=True)):
        member = declaration(field["type"]["qualType"], field["name"])
        yield f"struct {name} #{number} at {int(bit) // 8}: {member}"
    if fields[0]["name"] != "size" and name != "pumice_cpu_block":
        yield f"struct {name} has {len(fields)} members in {int(layout[1]) // 8} bytes"
    for node in struct["inner"]:
        if node["kind"] == "EnumDecl":
            yield from enumerators(node)


def declared(include: Path, header: str) -> Iterator[str]:
    dump = ("-fsyntax-only", "-Xclang")
    tree = json.loads(clang(include, header, *dump, "-ast-dump=json"))
    layouts = clang(
        include,
        header,
        *dump,
        "-fdump-record-layouts-simple",
        "-Xclang",
        "-fdump-record-layouts-complete",
    )
    for node in tree["inner"]:
        name, kind = node.get("name", ""), node["kind"]
        if not name.startswith("pumice_"):
            continue
        if kind == "EnumDecl":
            yield from enumerators(node)
        elif kind == "RecordDecl" and node.get("completeDefinition"):
            yield from members(node, layouts)
        elif kind == "TypedefDecl":
            yield f"typedef {declaration(node['type']['qualType'], name)}"
        elif kind == "FunctionDecl":
            inline = "inline " if node.get("inline") else ""
            yield f"function {inline}{declaration(node['type']['qualType'], name)}"
    macros = clang(include, header, "-E", "-dM")
    for name, value in sorted(re.findall(r"^#define (PUMICE_\w+)(.*)", macros, flags=re.M)):
        if not name.endswith(("_H", "_ENTRY")):
            is_number = re.fullmatch(r" \(?(\d|U?INT).*", value) and name != "PUMICE_BLOCK_THREADS"
            yield f"macro {name}{value if is_number else ''}"


def c_interface(include: Path) -> list[str]:
    """Of the kernel headers' functions, only those in the manual count."""
    manual = (ROOT / "docs/kernels.md").read_text()

    def is_helper(line: str) -> bool:
        function = re.match(r"function .*?(pumice_\w+)\(", line)
        return bool(function and f"`{function[1]}()`" not in manual)

    kernel = [line for line in declared(include, "kernel.h") if not is_helper(line)]
    maths = [line for line in declared(include, "math.h") if line.startswith("function ")]
    kernel += [line for line in maths if not is_helper(line)]
    return list(
        dict.fromkeys([*declared(include, "pumice.h"), *declared(include, "mpi.h"), *kernel])
    )


# ---- The command ----


def commands(program: Path, *words: str) -> Iterator[str]:
    text, name = output(program, *words, "--help"), " ".join(("pumice", *words))
    yield name
    for letter, option, value in re.findall(r"^  (?:(-.), )?(--\S+)( \S)?", text, flags=re.M):
        for form in filter(None, (option, letter)) if option != "--help" else ():
            yield f"{name} {form}{' VALUE' if value else ''}"
    for word in re.findall(r"^  ([a-z]+) ", text, flags=re.M):
        yield from commands(program, *words, word)


def variables() -> list[str]:
    """The settings that the C sources name."""
    sources = [*(ROOT / "src").rglob("*.[ch]"), *(ROOT / "cli").rglob("*.[ch]")]
    text = "".join(path.read_text() for path in sources)
    return sorted(set(re.findall(r'"(PUMICE_[A-Z_]+)"', text)))


def command_interface(build: Path) -> list[str]:
    return [*commands(build / "bin/pumice"), *(f"variable {name}" for name in variables())]


# ---- Fortran ----


def symbols(modules: Path, module: str) -> list[tuple[str, str, str]]:
    """What `use module` brings in: the name in scope or a number, the true name, and the facts."""
    if not (modules / f"{module}.mod").exists():
        raise NotBuiltError(f"the module {module} is not built")
    options = ("-fsyntax-only", "-fdump-parse-tree", "-ffree-form", "-xf95", f"-I{modules}", "-")
    dump = output("gfortran", *options, source=f"use {module}\nend\n")
    return re.findall(r"symtree: '(.*?)'.*?symbol: '(.*?)'(.*?)(?=symtree|\Z)", dump, flags=re.S)


def module_names(modules: Path, module: str) -> Iterator[str]:
    """Each name, with a constant's value, a type's components, or a call's arguments."""
    entries = symbols(modules, module)
    for local, name, facts in entries:
        if local[0] in "@_" or "USE-ASSOC" not in facts or "(MODULE " in facts:
            continue
        specifics = " ".join(re.findall(r"Generic interfaces: (.*)", facts)).split()
        forms = "".join(text for _, other, text in entries if other in specifics) + facts
        if value := re.search(r"^    value: (.*)", facts, flags=re.M):
            yield f"{module}: {name} = {value[1]}"
        elif "(DERIVED " in facts.partition("attributes:")[2].partition("\n")[0]:
            is_opaque = "(pumice_ectrans)" in facts  # the dump does not say which are private
            components = [] if is_opaque else re.findall(r"^    \(([a-z]\w*)", facts, re.M)
            yield ", ".join([f"{module}: type {name}", *components])
        elif name not in specifics:  # as a type's constructor is
            for arguments in re.findall(r"Formal arglist: (.*)", forms) or [""]:
                yield ", ".join([f"{module}: procedure {name}", *arguments.split()])


def fortran_interface(build: Path) -> list[str]:
    modules = build / "bindings/fortran"
    return sorted({*module_names(modules, "pumice"), *module_names(modules, "pumice_mpi")})


RECORDS: dict[str, Callable[[Path], list[str]]] = {
    "c.txt": lambda _: c_interface(ROOT / "include"),
    "command.txt": command_interface,
    "fortran.txt": fortran_interface,
}


def breaks(record: str, lines: list[str]) -> list[str]:
    """The recorded lines that no longer hold. A list that ends a line may have grown."""
    recorded = (HERE / record).read_text().splitlines()
    return [old for old in recorded if not any(f"{new},".startswith(f"{old},") for new in lines)]


def renew(build: Path) -> None:
    for record, describe in RECORDS.items():
        lines = describe(build)
        for line in breaks(record, lines):
            print(f"This breaks users of: {line}")
        earlier = [old for old in (HERE / record).read_text().splitlines() if old not in lines]
        (HERE / record).write_text("".join(f"{line}\n" for line in lines + earlier))


if __name__ == "__main__":
    try:
        renew(Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT / "build")
    except (NotBuiltError, FileNotFoundError) as error:
        sys.exit(f"{error}: run make, or name a build")
