"""Einsum equations, for what pumice_contract leaves to its caller: more operands, and gradients."""

import itertools
import math
import string
from collections.abc import Sequence


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' terms and the result's, with a letter for every axis."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f'equation "{equation}" is for {len(terms)} operands, not {len(ranks)}')
    if not arrow:
        once = [letter for letter in string.ascii_letters if operands.count(letter) == 1]
        result = "..." + "".join(sorted(once))

    dots = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join([letter for letter in string.ascii_letters if letter not in equation])
    spare = spare[: max(0, *dots)]
    terms = [
        term.replace("...", spare[len(spare) - count :], 1)
        for term, count in zip(terms, dots, strict=True)
    ]
    for number, term in enumerate(terms):
        if len(term) != ranks[number] or term.strip(string.ascii_letters):
            raise ValueError(
                f'equation "{equation}" does not fit operand {number}, of {ranks[number]} axes'
            )
    if spare and "..." not in result:
        raise ValueError(f'equation "{equation}" needs "..." in its result too')
    return terms, result.replace("...", spare, 1)


def sizes_of(terms: Sequence[str], shapes: Sequence[Sequence[int]]) -> dict[str, int]:
    """Each letter's size, where 1 gives way to any other."""
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for letter, size in zip(term, shape, strict=True):
            if letter not in sizes or sizes[letter] == 1:
                sizes[letter] = size
    return sizes


def next_pair(terms: Sequence[str], result: str, sizes: dict[str, int]) -> tuple[int, int, str]:
    """The two operands whose product is smallest, and that product's term."""
    best, least = (0, 1, result), None
    for first, second in itertools.combinations(range(len(terms)), 2):
        others = [term for number, term in enumerate(terms) if number not in (first, second)]
        wanted, own = "".join(others) + result, terms[first] + terms[second]
        term = "".join([letter for letter in sizes if letter in own and letter in wanted])
        size = math.prod([sizes[letter] for letter in term])
        if least is None or size < least:
            best, least = (first, second, term), size
    return best


def matmul_equation(a_rank: int, b_rank: int) -> str:
    a, rows = ("...mk", "m") if a_rank > 1 else ("k", "")
    b, columns = ("...kn", "n") if b_rank > 1 else ("k", "")
    return f"{a},{b}->...{rows}{columns}"
