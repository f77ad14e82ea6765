"""Runs the manual's Python examples. A line that prints ends in a comment with what it prints."""

import re

import pytest
from support import ROOT

BLOCKS = {
    f"{page.name}-{number}": text
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))
    if page.name != "torchrec.md"  # tests/torchrec runs that one
    for number, text in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S), 1)
}


@pytest.mark.parametrize("block", sorted(BLOCKS))
def test_the_example_prints_what_it_says(block, capsys):
    expected = re.findall(r"print\(.*\)  # (.*)", BLOCKS[block])
    exec(BLOCKS[block], {})
    assert expected
    assert capsys.readouterr().out.splitlines() == expected
