"""Einsum equations, for what pumice_contract leaves to its caller: more operands, and gradients."""

import itertools
import math
import string
from collections.abc import Sequence


def letters_for_dots(equation: str, terms: Sequence[str], ranks: Sequence[int]) -> list[str]:
    """What "..." stands for in each term. Axes are matched from the last, as in broadcasting."""
    counts = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    unused = "".join([letter for letter in string.ascii_letters if letter not in equation])
    spare = unused[: max(0, *counts)]
    return [spare[len(spare) - count :] for count in counts]


def parse_equation(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' terms and the result's, with a letter for every axis."""
    operands, arrow, result = equation.replace(" ", "").partition("->")
    terms = operands.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f'equation "{equation}" is for {len(terms)} operands, not {len(ranks)}')
    if not arrow:
        once = [letter for letter in string.ascii_letters if operands.count(letter) == 1]
        result = "..." + "".join(sorted(once))

    spare = ""
    if "..." in operands:
        dots = letters_for_dots(equation, terms, ranks)
        terms = [term.replace("...", own, 1) for term, own in zip(terms, dots, strict=True)]
        spare = max(dots, key=len)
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


Step = tuple[int, int, str]

# Moving an element takes about as long as this many multiplications.
ELEMENT_COST = 16

# Every order is tried for up to this many operands. With more, the cheapest step comes first.
MOST_SEARCHED = 4


def step_of(
    terms: Sequence[str], pair: tuple[int, int], result: str, sizes: dict[str, int]
) -> tuple[int, str]:
    """The work of multiplying a pair, and the product's term.

    A letter that nothing else has is summed first, and so costs only the reading of its operand.
    """
    a, b = terms[pair[0]], terms[pair[1]]
    wanted = "".join([term for number, term in enumerate(terms) if number not in pair]) + result
    kept = [letter for letter in sizes if letter in a + b and letter in wanted]
    summed = [letter for letter in sizes if letter in a and letter in b and letter not in wanted]
    size = math.prod([sizes[letter] for letter in kept])
    read = sum(
        [math.prod([sizes[letter] for letter in sizes if letter in term]) for term in (a, b)]
    )
    products = size * math.prod([sizes[letter] for letter in summed])
    return products + ELEMENT_COST * (read + size), "".join(kept)


def cheapest(terms: Sequence[str], result: str, sizes: dict[str, int]) -> tuple[int, Step]:
    """The least work, and the step that it starts with."""
    best, least = (0, 1, result), -1
    for first, second in itertools.combinations(range(len(terms)), 2):
        work, term = step_of(terms, (first, second), result, sizes)
        if 2 < len(terms) <= MOST_SEARCHED:
            rest = [other for number, other in enumerate(terms) if number not in (first, second)]
            work += cheapest([*rest, term], result, sizes)[0]
        if least < 0 or work < least:
            best, least = (first, second, term), work
    return least, best


def next_pair(terms: Sequence[str], result: str, sizes: dict[str, int]) -> Step:
    """The two operands to multiply next, and their product's term."""
    return cheapest(terms, result, sizes)[1]


def matmul_equation(a_rank: int, b_rank: int) -> str:
    a, rows = ("...mk", "m") if a_rank > 1 else ("k", "")
    b, columns = ("...kn", "n") if b_rank > 1 else ("k", "")
    return f"{a},{b}->...{rows}{columns}"
