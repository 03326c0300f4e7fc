"""A first and a later call of each contestant on one posterior, and their table."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.contestants.interface import Setup
from benchmarks.figures import Figure, ess_per_1000_gradients, ess_per_second
from benchmarks.markdown import environment_line, number, table
from benchmarks.results import Results, Run
from benchmarks.worker import LoadPosterior, start_workers

_HEADER = (
    *("Model", "Contestant", "Call", "Status"),
    *("Seconds", "ESS", "ESS/s", "ESS/1000 gradients", "Host GB beyond draws"),
)
_LATER_SPEED = Figure("Later speed", "ESS per second", ("later",), ess_per_second, is_timing=False)
_KEY = (
    "A first call compiles, and for bayesjax includes the verdict. Memory is the peak of the whole "
    "process, libraries included, less the draws."
)


def compare(
    contestants: Iterable[str],
    model: str,
    load: LoadPosterior,
    setup: Setup,
    time_limit: float,
) -> Iterator[Run]:
    """One process lives at a time, so each has all the memory of the machine and its device."""
    for contestant in contestants:
        with start_workers([contestant], model, load, setup) as (worker,):
            yield worker.run("first", 0, setup.max_draws, time_limit)
            if worker.alive:
                yield worker.run("later", 1, setup.max_draws, time_limit)


def page(title: str, results: Results) -> list[str]:
    devices = ", ".join(sorted({run.device for run in results.runs if run.device}))
    sections = [f"# {title}", f"Device: {devices}. {environment_line(results.environment)}", _KEY]
    groups = defaultdict(list)
    for run in results.runs:
        groups[f"## {run.num_chains} chains of {run.num_draws} draws, {run.dtype}"].append(run)
    for heading, runs in groups.items():
        sections += [heading, table(_HEADER, map(_row, runs), num_labels=4)]
        if ratios := _LATER_SPEED.ratios(runs):
            listed = ", ".join(f"{model} {number(ratio, 'x')}" for model, ratio in ratios.items())
            sections.append(f"ESS per second once compiled, over the best peer's: {listed}.")
    return sections


def _row(run: Any) -> list[str]:
    rates = [ess_per_second(run), ess_per_1000_gradients(run)] if run.counts else [None, None]
    gigabytes = run.bytes_beyond_draws and run.bytes_beyond_draws / 1e9
    measures = [run.seconds, run.ess, *rates, gigabytes]
    return [run.model, run.contestant, run.kind, run.status, *map(number, measures)]
