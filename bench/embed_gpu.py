"""Times embedding bags on a GPU beside FBGEMM's modules, on cases drawn from a seed.

It prints a line for each case, with Pumice's time, its speed over FBGEMM's, and its time over the
case's floor. `forward` and `step` are by the GPU's clock, and `wall` is a step by the host's.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from embed_cases import KINDS, Case, at_most, draw_cases
from embed_data import Batch, draw_batches, least_bytes, random_store
from embed_fbgemm import OPTIMIZERS, module_for
from timing import Call, event_timer, host_timer, queued_timer, take_turns

ROTATED_BYTES = 400e6  # a case's batches ask for this much between them, which no cache holds
FEWEST_BATCHES, MOST_BATCHES = 3, 16
ADAM_TABLE_BYTES = 5e9  # in f16 its moments take four times that, on each side
MEASURES = ("forward", "step", "wall")


@dataclass(frozen=True)
class Side:
    """A contender, with its tables and batches."""

    module: torch.nn.Module
    tables: Sequence[torch.Tensor]
    batches: Sequence[Batch]

    def forward(self, batch: Batch) -> torch.Tensor:
        output: torch.Tensor = self.module(batch.indices, batch.offsets, batch.weights)
        return output

    def step(self, batch: Batch, gradient: torch.Tensor) -> None:
        with torch.enable_grad():
            self.forward(batch).backward(gradient)

    def forwards(self) -> list[Call]:
        return [partial(self.forward, batch) for batch in self.batches]

    def steps(self) -> list[Call]:
        """The gradient is a fixed function of the row and the column, the same on both sides."""
        width = self.tables[0].shape[1]
        steps: list[Call] = []
        for batch in self.batches:
            rows, columns = self.forward(batch).shape
            pitch = columns // len(self.tables) if width % 4 else width
            column = torch.arange(columns) // pitch * width + torch.arange(columns) % pitch
            gradient = (torch.arange(rows)[:, None] * 0.7 + column * 1.3).sin_().add_(0.5)
            steps.append(partial(self.step, batch, gradient))
        return steps


def without_padding(output: torch.Tensor, like: torch.Tensor, case: Case) -> torch.Tensor:
    """A case with a width that FBGEMM must pad has no other width."""
    if output.shape == like.shape:
        return output
    return output.view(len(output), len(case.tables), -1)[..., : case.tables[0].width].flatten(1)


def check_forward(case: Case, ours: Side, theirs: Side) -> None:
    """FBGEMM works out a code's value in f16, and long bags add up its errors."""
    output = ours.forward(ours.batches[0])
    expected = without_padding(theirs.forward(theirs.batches[0]), output, case)
    tolerance = 2e-2 if case.bits else 1e-3
    torch.testing.assert_close(output, expected, rtol=tolerance, atol=tolerance)


def check_step(case: Case, ours: Side, theirs: Side, steps: Sequence[Call]) -> None:
    """Compares the rows that one step has moved, by about 0.01, in a few of the tables."""
    for name in ("iter", "iter_cpu"):  # FBGEMM's Adam takes every forward pass for a step
        getattr(theirs.module, name).zero_()
    for step in steps:
        step()
    ours.module.state_dict()  # which, like FBGEMM's flush, writes the caches back
    theirs.module.flush()
    torch.cuda.synchronize()
    by_table = ours.batches[0].by_table(case)
    for number in range(0, len(case.tables), 1 + len(case.tables) // 8):
        rows, table = by_table[number][0][:10_000], ours.tables[number]
        moved, expected = table[rows.to(table.device)].cuda(), theirs.tables[number][rows]
        torch.testing.assert_close(moved, expected, rtol=0, atol=2e-3)


def contenders(case: Case, optimizer: str) -> tuple[Side, Side]:
    """Each has its defaults: checked indices and stochastic rounding. The output is f32 in training
    and f16 for quantized tables, for which FBGEMM takes 32-bit indices."""
    asked = sum(case.batch * table.length * case.row_bytes(table) for table in case.tables)
    count = min(max(round(ROTATED_BYTES / asked), FEWEST_BATCHES), MOST_BATCHES)
    batches = draw_batches(case, MOST_BATCHES if case.cached else count)
    if case.bits:
        batches = [Batch(batch.indices.int(), batch.offsets.int(), None) for batch in batches]
        store, tables = random_store(case, optimizer=None, output_dtype=torch.float16)
    else:
        store, tables = random_store(case, optimizer=optimizer)
    return Side(store, tables, batches), Side(*module_for(case, optimizer, tables), batches)


def run_case(case: Case, optimizer: str, bandwidth: float) -> dict[str, float]:
    """Prints the case's line, and gives Pumice's speed over FBGEMM's by each measure."""
    with torch.device("cuda"):  # it slows every call of PyTorch's, so none is timed in it
        sides = ours, theirs = contenders(case, optimizer)
        floors = least_bytes(case, ours.batches[0], ours.forward(ours.batches[0]))
        steps = [] if case.bits else [side.steps() for side in sides]
    check_forward(case, ours, theirs)
    by_wall = partial(host_timer, device="cuda")
    # Calls on host tables take milliseconds, and more launches than can wait behind a sleep.
    timer = by_wall if case.on_host else queued_timer
    seconds = {"forward": take_turns([timer(side.forwards()) for side in sides], 5)}
    if steps:
        check_step(case, ours, theirs, [calls[0] for calls in steps])
        seconds["step"] = take_turns([timer(calls) for calls in steps], 5)
        seconds["wall"] = take_turns([by_wall(calls) for calls in steps], 5)

    line = f"  {case!s:54}"
    for (measure, (our, their)), floor in zip(seconds.items(), (*floors, None), strict=False):
        line += f" | {measure} {our * 1e6:7.1f} us {their / our:5.2f}x"
        line += f" {our * bandwidth / floor:5.2f} floors" if floor else ""
    print(line, flush=True)
    return {measure: their / our for measure, (our, their) in seconds.items()}


def copy_bandwidth() -> float:
    """In bytes read and written each second."""
    source = torch.rand(2**29, device="cuda")
    (seconds,) = take_turns([event_timer(partial(torch.empty_like(source).copy_, source))], 9)
    return 2 * float(source.nbytes) / seconds


def summary(name: str, ratios: dict[str, list[float]]) -> str:
    figures = (
        f"{measure} {statistics.geometric_mean(ratios[measure]):5.2f}x, least {min(values):5.2f}x"
        for measure in MEASURES
        if (values := ratios[measure])
    )
    return f"{name:12}" + " | ".join(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cuda:N")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cases", type=int, default=6, help="of each kind")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--optimizer", choices=OPTIMIZERS, default="rowwise_adagrad")
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    torch.set_grad_enabled(False)
    torch.cuda.set_device(arguments.device)
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()} copies at {bandwidth / 1e9:.0f} GB/s")

    ratios: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind in arguments.kinds:
        print(kind)
        for case in draw_cases(kind, arguments.seed, arguments.cases):
            fitted = at_most(case, ADAM_TABLE_BYTES) if arguments.optimizer == "adam" else case
            for measure, ratio in run_case(fitted, arguments.optimizer, bandwidth).items():
                ratios[kind][measure].append(ratio)
                ratios["all floats"][measure] += [] if case.bits else [ratio]
            torch.cuda.empty_cache()
    for name in (*arguments.kinds, "all floats"):
        print(summary(name, ratios[name]))


if __name__ == "__main__":
    main()
