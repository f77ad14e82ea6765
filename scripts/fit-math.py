"""Writes the constants and polynomials of <pumice/math.h>. It needs mpmath.

    python3 scripts/fit-math.py > include/pumice/math/constants.h && make format

Each polynomial is a weighted least-squares fit at Chebyshev points, which comes close to the
minimax one. Its coefficients are rounded one at a time, from the first, and the rest are fitted
again, so that they make up for each rounding.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from mpmath import mp

mp.prec = 400
POINTS = 160

Real = Any  # mpmath has no annotations
Curve = Callable[[Real], Real]


class Format(NamedTuple):
    digits: int
    exponent_bits: int
    erf_is_one: int  # from here on


F32, F64 = Format(24, 8, 4), Format(53, 11, 6)


def rounded(value: Real, digits: int) -> Real:
    with mp.workprec(digits):
        return +value


def literal(value: Real, form: Format) -> str:
    mantissa, exponent = float(rounded(value, form.digits)).hex().split("p")
    return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{'F' if form is F32 else ''}"


def fit(
    curve: Curve, weight: Curve, span: tuple[Real, Real], terms: int, digits: int
) -> tuple[list[Real], Real]:
    """The coefficients, from the constant up, and the greatest weighted error at the points."""
    middle, radius = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    points = [middle + radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * POINTS)) for i in range(POINTS)]
    columns = [[weight(x) * x**power for x in points] for power in range(terms)]
    gram = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns])
    errors = [weight(x) * curve(x) for x in points]
    coefficients = []
    for first in range(terms):
        aims = [mp.fdot(column, errors) for column in columns[first:]]
        coefficients.append(rounded(mp.lu_solve(gram[first:, first:], aims)[0], digits))
        errors = [e - coefficients[-1] * c for e, c in zip(errors, columns[first], strict=True)]
    return coefficients, max(map(abs, errors))


def define(name: str, meaning: str, values: list[Real], form: Format) -> None:
    print(f"/* {meaning} */")
    if form is F64:  # which comes second
        print(f"#undef PUMICE_MATH_{name}")
    print(f"#define PUMICE_MATH_{name} {', '.join(literal(value, form) for value in values)}")


def write_parts(form: Format) -> None:
    def parts(name: str, meaning: str, value: Real, *widths: int) -> None:
        found: list[Real] = []
        for width in widths:
            found.append(rounded(value - sum(found), width))
        define(name, meaning, found, form)

    full, short = form.digits, form.digits - form.exponent_bits
    parts("LN_2", "ln 2. The first part times an exponent is exact.", mp.ln2, short, full)
    parts("HALF_PI", "pi / 2", mp.pi / 2, full, full, full)
    parts("TWO_THIRDS", "2 / 3", mp.mpf(2) / 3, full, full)


def write_polynomials(form: Format) -> None:
    def polynomial(
        name: str, use: str, curve: Curve, weight: Curve, span: Real, terms: tuple[int, int]
    ) -> None:
        ends = (mp.mpf(span[0]), mp.mpf(span[1]))
        coefficients, error = fit(curve, weight, ends, terms[form is F64], form.digits)
        define(name, f"{use}, to 2^{float(mp.log(error, 2)):.1f}", coefficients, form)

    def of_square(curve: Curve) -> Curve:
        return lambda square: curve(mp.sqrt(square))

    polynomial(
        "EXP",
        "exp x = 1 + x + x^2 P(x)",
        lambda x: (mp.expm1(x) - x) / x**2,
        abs,  # tanh needs exp x - 1 to be as good
        (-0.35, 0.35),
        (6, 11),
    )
    polynomial(
        "ATANH",
        "2 atanh x = 2 x + 2/3 x^3 + x^5 P(x^2)",
        of_square(lambda x: 2 * (mp.atanh(x) - x - x**3 / 3) / x**5),
        of_square(lambda x: x**4 / 2),
        (0, 0.172**2),
        (3, 8),
    )
    polynomial(
        "SIN",
        "sin x = x + x^3 P(x^2)",
        of_square(lambda x: (mp.sin(x) - x) / x**3),
        of_square(lambda x: x**3 / mp.sin(x)),
        (0, 0.79**2),
        (4, 7),
    )
    polynomial(
        "COS",
        "cos x = 1 - x^2 / 2 + x^4 P(x^2)",
        of_square(lambda x: (mp.cos(x) - 1 + x**2 / 2) / x**4),
        of_square(lambda x: x**4 / mp.cos(x)),
        (0, 0.79**2),
        (3, 6),
    )
    polynomial(
        "ERF",
        "erf x = x + x P(x^2) below 3/4",
        of_square(lambda x: mp.erf(x) / x - 1),
        of_square(lambda x: x / mp.erf(x)),
        (0, 0.75**2),
        (6, 13),
    )
    polynomial(
        "ERFC",
        "erf x = 1 - exp(P(x - 1) - x^2) from there",
        lambda t: mp.log(mp.erfc(t + 1)) + (t + 1) ** 2,
        lambda t: mp.erfc(t + 1) + mp.ldexp(16, -form.digits),
        (-0.25, form.erf_is_one - 1),
        (8, 20),
    )
    define("ERF_IS_ONE", "erf rounds to 1 from here on.", [mp.mpf(form.erf_is_one)], form)


def write_two_over_pi(words: int) -> None:
    with mp.workprec(64 * words + 64):
        bits = int(mp.ldexp(2 / mp.pi, 64 * (words - 1)))
    listed = ", ".join(f"{bits >> 64 * place & 2**64 - 1:#018x}" for place in range(words)[::-1])
    print("/* 2 / pi, with the binary point after the first word. */")
    print(f"#define PUMICE_MATH_TWO_OVER_PI {listed}")


def main() -> None:
    print(
        "/* Written by scripts/fit-math.py. A list is a constant's parts, which add up to it, or a"
    )
    print(" * polynomial's coefficients, from the constant term up. */\n")
    write_two_over_pi(20)
    for form in (F32, F64):
        print("\n#if PUMICE_MATH_DIGITS == 24" if form is F32 else "#else")
        write_parts(form)
        write_polynomials(form)
    print("#endif")


if __name__ == "__main__":
    main()
