"""A call that fits tests/interface/python.txt must go on fitting."""

import inspect
from dataclasses import is_dataclass

from support import ROOT

import pumice
import pumice.torch

RECORD = ROOT / "tests/interface/python.txt"
MODULES = (pumice, pumice.torch)
WITH_PYTORCHS_ARGUMENTS = (pumice.torch.Embedding, pumice.torch.EmbeddingBag)


def public_things(modules):
    for module in modules:
        for name in module.__all__:
            thing = getattr(module, name)
            yield f"{module.__name__}.{name}", thing
            for member in (
                vars(thing) if isinstance(thing, type) and not is_dataclass(thing) else ()
            ):
                if not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", getattr(thing, member)


def describe(modules):
    """A line for each name, and for each parameter with its position if it has one."""
    for name, thing in public_things(modules):
        yield name
        parameters = inspect.signature(thing).parameters if callable(thing) else {}
        for number, (own, parameter) in enumerate(parameters.items()):
            position = "keyword" if parameter.kind == parameter.KEYWORD_ONLY else number
            default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
            if own != "self" and thing not in WITH_PYTORCHS_ARGUMENTS:
                yield f"{name}({position}: {own}{default})"


def check_record(record, modules):
    recorded = record.read_text().splitlines()
    now = set(describe(modules))
    assert [line for line in recorded if line not in now] == []
    new_and_required = [line for line in now - {*recorded} if "(" in line and "=" not in line]
    assert [line for line in new_and_required if line.partition("(")[0] in recorded] == []


def write_record(record, modules):
    record.write_text("".join(f"{line}\n" for line in describe(modules)))


def test_what_was_recorded_still_holds():
    check_record(RECORD, MODULES)


if __name__ == "__main__":
    write_record(RECORD, MODULES)
