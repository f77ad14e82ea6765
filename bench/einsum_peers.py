"""Times pumice.einsum beside torch.einsum, on contractions that are drawn from a seed.

    einsum_peers.py DEVICE [--seed N] [--cases N]

PyTorch may return a permuted view, where Pumice's result is always row-major. So its side includes
making the result contiguous.
"""

import argparse
import math
import random
import statistics
import string
from collections.abc import Callable, Iterator
from functools import partial

import torch
from timing import cpu_timer, graph_timer, take_turns

import pumice

Terms = tuple[list[str], str]

# Forms that programs are full of. The other kinds are equations drawn letter by letter.
FORMS = {
    "elementwise": ("ij,ij->ij", "ij,j->ij", "i,j->ij", "ij,ji->ij", "bij,bi->bij"),
    "sums": ("ij->i", "ij->j", "ij->", "ij,jk->i", "bij,bjk->b", "ijk,jl->il"),
    "dots": ("bd,bd->b", "bd,bd->d", "bhd,bhd->bh", "ij,j->i", "bi,bij->bj", "ij,ij->"),
    "products": ("bhqd,bhkd->bhqk", "bqhd,bkhd->bhqk", "bij,jk->bik", "abc,bcd->ad"),
    "chains": ("ij,jk,kl->il", "bi,ijk,bj->bk", "ij,jk,k->i", "ab,bc,cd,de->ae"),
}


def draw_terms(rng: random.Random, kind: str, index: int) -> Terms:
    if kind in FORMS:
        operands, result = FORMS[kind][index % len(FORMS[kind])].split("->")
        return operands.split(","), result
    letters = string.ascii_lowercase[: rng.randint(2, 5)]
    terms = ["".join(rng.sample(letters, rng.randint(1, min(len(letters), 4)))) for _ in range(2)]
    used = sorted(set("".join(terms)))
    return terms, "".join(rng.sample(used, rng.randint(0, min(len(used), 4))))


def draw_sizes(rng: random.Random, terms: Terms, largest: int) -> dict[str, int]:
    """The largest tensor has from a sixteenth of `largest` elements to all of them."""
    tensors = [*terms[0], terms[1]]
    weights = {letter: rng.uniform(0.3, 1) for letter in sorted(set("".join(tensors)))}
    heaviest = max(sum(weights[letter] for letter in tensor) for tensor in tensors)
    exponent = math.log2(largest) - rng.uniform(0, 4)
    return {
        letter: round(2 ** (exponent * weight / heaviest)) for letter, weight in weights.items()
    }


def draw_cases(
    seed: int, kind: str, count: int, device: str
) -> Iterator[tuple[str, list[torch.Tensor]]]:
    on_cpu = device == "cpu"
    for index in range(count):
        rng = random.Random(f"{seed} {kind} {index}")
        terms = draw_terms(rng, kind, index)
        sizes = draw_sizes(rng, terms, 2**20 if on_cpu else 2**26)
        dtype = rng.choice([torch.float32, torch.float64 if on_cpu else torch.bfloat16])
        shapes = [[sizes[letter] for letter in term] for term in terms[0]]
        operands = [torch.randn(shape, dtype=dtype, device=device) for shape in shapes]
        yield f"{','.join(terms[0])}->{terms[1]}", operands


def their_einsum(equation: str, *operands: torch.Tensor) -> torch.Tensor:
    return torch.einsum(equation, *operands).contiguous()


def speed_over_pytorch(equation: str, operands: list[torch.Tensor], device: str) -> float:
    einsums: list[Callable[..., torch.Tensor]] = [pumice.einsum, their_einsum]
    calls = [partial(einsum, equation, *operands) for einsum in einsums]
    ours, theirs = (call().double() for call in calls)
    tolerance = 0.05 if operands[0].dtype == torch.bfloat16 else 1e-3
    noise = math.sqrt(max(operand.numel() for operand in operands)) if ours.numel() < 4 else 0
    if not (ours - theirs).norm() <= tolerance * (theirs.norm() + noise):
        raise AssertionError(f"the results of {equation} differ")
    timers = [
        cpu_timer([call] * 3) if device == "cpu" else graph_timer([call] * 3) for call in calls
    ]
    our_seconds, their_seconds = take_turns(timers, repeats=5)
    shapes = " ".join("x".join(map(str, operand.shape)) for operand in operands)
    dtype = str(operands[0].dtype).removeprefix("torch.")
    ratio = their_seconds / our_seconds
    print(f"{equation:18} {dtype:9} {shapes:36} {our_seconds * 1e6:9.1f} us {ratio:6.2f}x")
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=12, help="of each kind")
    options = parser.parse_args()
    if options.device != "cpu":
        torch.cuda.set_stream(torch.cuda.Stream(options.device))
    for kind in [*FORMS, "random"]:
        cases = draw_cases(options.seed, kind, options.cases, options.device)
        ratios = [speed_over_pytorch(*case, options.device) for case in cases]
        mean = statistics.geometric_mean(ratios)
        print(f"{kind}: geometric mean {mean:.2f}x, least {min(ratios):.2f}x\n", flush=True)


if __name__ == "__main__":
    main()
