"""The timing harness of every benchmark in Python. cli/bench/timing.h is the same for C.

A timer runs one turn of a contender and gives the seconds of a call. Timers differ in their clock.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache

import torch

Call = Callable[[], object]
Timer = Callable[[], float]


def take_turns(
    timers: Sequence[Timer],
    repeats: int = 7,
    figure: Callable[[list[float]], float] = statistics.median,
) -> list[float]:
    """A figure of each contender's seconds. A machine's speed drifts, so they take turns, and the
    order is reversed every round, so that none always runs on a chip that another has heated."""
    turns: list[tuple[Timer, list[float]]] = [(timer, []) for timer in timers]
    for repeat in range(repeats):
        for timer, seconds in turns if repeat % 2 else reversed(turns):
            seconds.append(timer())
    return [figure(seconds) for _, seconds in turns]


def run_all(calls: Sequence[Call]) -> None:
    for call in calls:
        call()


def host_seconds(calls: Sequence[Call], device: str = "cpu", waits: bool = True) -> float:
    """By the host's clock, from an idle device, until it is idle again if `waits`."""
    on_gpu = device != "cpu"
    if on_gpu:
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    run_all(calls)
    if on_gpu and waits:
        torch.cuda.synchronize(device)
    return (time.perf_counter() - start) / len(calls)


def host_timer(calls: Sequence[Call], device: str, waits: bool = True) -> Timer:
    """For what includes the host's own work."""

    def seconds() -> float:
        calls[-1]()
        return host_seconds(calls, device, waits)

    return seconds


@cache
def larger_than_caches() -> torch.Tensor:
    return torch.ones(2**26, device="cpu")


def cpu_timer(calls: Sequence[Call]) -> Timer:
    """For the CPU's kernels. The caches are swept, and the first call, which is not timed, brings
    back what every call uses. One thread is timed by its own clock, which others disturb less."""
    alone = torch.get_num_threads() == 1
    clock = time.thread_time if alone else time.perf_counter

    def seconds() -> float:
        larger_than_caches().sum()
        time.sleep(0 if alone else 0.02)  # lets the other sides' threads stop spinning
        calls[0]()
        start = clock()
        run_all(calls[1:])
        return (clock() - start) / len(calls[1:])

    return seconds


def event_timer(call: Call) -> Timer:
    """By a GPU's events, for a call that is enqueued while the GPU is still busy with the same."""

    def seconds() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    return seconds


def graph_timer(calls: Sequence[Call]) -> Timer:
    """The same for calls that are replayed from a graph, so that launch gaps decide nothing."""
    calls[0]()  # loads kernels and reserves memory, which a capture cannot
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        run_all(calls)
    replay = event_timer(graph.replay)
    return lambda: replay() / len(calls)


def queued_timer(calls: Sequence[Call]) -> Timer:
    """The same for calls that are enqueued behind a sleeping kernel, and so need no graph. The
    sleep doubles until it outlasts the enqueueing, or until it is clear that the calls wait."""
    run_all(calls)
    cycles = max(10**6, int(3e9 * len(calls) * host_seconds(calls, "cuda", waits=False)))

    def seconds() -> float:
        for doublings in range(4):
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(cycles << doublings)
            start.record()
            run_all(calls)
            end.record()
            hidden = not start.query()
            end.synchronize()
            if hidden:
                return float(start.elapsed_time(end)) / 1e3 / len(calls)
        raise RuntimeError("the calls wait for the GPU, so their launches cannot be hidden")

    return seconds
