"""Follows each tutorial from start to finish, as its reader would, against an installed Pumice.

A C block is saved under the last file name in the text before it, and a diff is made to that file.
The `$` lines of a console block are run, and must print what follows them, where `...` is any text.
Shell blocks install Pumice, and are left out. tests/package follows the tutorial in Python.
"""

import doctest
import re
import subprocess
from pathlib import Path

import pytest
from support import ROOT
from test_manual import flags, installed  # noqa: F401 (a fixture for every test)

PAGES = sorted((ROOT / "docs/tutorials").glob("*.md"))


def edit(path, diff):
    for hunk in diff.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
        assert path.read_text().count(old) == 1, hunk
        path.write_text(path.read_text().replace(old, new))


def type_in(session):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", session, flags=re.M):
        if "mpicc" in command:
            flags("pumice-mpi")
        done = subprocess.run(
            ["bash", "-c", f"exec 2>&1; {command}"], stdout=subprocess.PIPE, text=True, check=False
        )
        options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(shown, done.stdout, options), done.stdout
        assert done.returncode == ("error:" in shown), done.stdout


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" not in page.read_text()], ids=lambda p: p.stem
)
def test_the_tutorial_can_be_followed(page, monkeypatch):
    if page.stem == "radeon":
        monkeypatch.delenv("UCX_TLS")  # the tests' setting for MPI, which doctor would warn of
    Path("examples").symlink_to(ROOT / "examples")
    steps = re.findall(r"(.*?)^```(\w+)\n(.*?)^```", page.read_text(), flags=re.S | re.M)
    assert steps[-1][1] == "console"
    for prose, language, text in steps:
        if language == "console":
            type_in(text)
        elif language != "sh":
            path = Path(re.findall(r"`(\w+\.c)`", prose)[-1])
            {"c": Path.write_text, "diff": edit}[language](path, text)
