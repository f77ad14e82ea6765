"""A call that fits tests/interface/python.txt must go on fitting."""

import inspect
from dataclasses import is_dataclass

from support import ROOT

import pumice
import pumice.torch

RECORD = ROOT / "tests/interface/python.txt"
WITH_PYTORCHS_ARGUMENTS = (pumice.torch.Embedding, pumice.torch.EmbeddingBag)


def public_things():
    for module in (pumice, pumice.torch):
        for name in module.__all__:
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}", thing
            for member in (
                vars(thing) if isinstance(thing, type) and not is_dataclass(thing) else ()
            ):
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(thing, member)


def describe():
    """A line for each name, and for each parameter with its position if it has one."""
    for name, thing in public_things():
        yield name
        parameters = inspect.signature(thing).parameters if callable(thing) else {}
        for number, (own, parameter) in enumerate(parameters.items()):
            position = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else number
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            if own != "self" and thing not in WITH_PYTORCHS_ARGUMENTS:
                yield f"{name}({position}: {own}{default})"


def test_what_was_recorded_still_holds():
    recorded = RECORD.read_text().splitlines()
    now = set(describe())
    assert [line for line in recorded if line not in now] == []
    new_and_required = [line for line in now - {*recorded} if "(" in line and "=" not in line]
    assert [line for line in new_and_required if line.partition("(")[0] in recorded] == []


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in describe()))
