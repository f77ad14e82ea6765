"""Runs the manual's Python examples. A line that prints ends in a comment with what it prints.

There `...` is any text. A tutorial's blocks follow one another, so they run as one.
"""

import doctest
import re

import pytest
from support import ROOT


def blocks_of(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.S)


BLOCKS = {
    f"{page.name}-{number}": text
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
    if page.name != "torchrec.md"  # tests/torchrec runs that one
    for number, text in enumerate(blocks_of(page), 1)
} | {
    f"tutorial-{page.name}": "\n".join(blocks)
    for page in (ROOT / "docs/tutorials").glob("*.md")
    if (blocks := blocks_of(page))
}


@pytest.mark.parametrize("block", sorted(BLOCKS))
def test_the_example_prints_what_it_says(block, capsys):
    expected = re.findall(r"print\(.*\)  # (.*)", BLOCKS[block])
    exec(BLOCKS[block], {})
    printed = capsys.readouterr().out.splitlines()
    assert expected
    for line, comment in zip(printed, expected, strict=True):
        assert doctest.OutputChecker().check_output(comment, line, doctest.ELLIPSIS), line
