"""The three figures: medians over seeds, ratios to the best peer, geometric means over models."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median
from typing import Any

from benchmarks.contestants import OURS, TIMED
from benchmarks.results import Kind, Run


@dataclass(frozen=True)
class Figure:
    title: str
    unit: str
    kinds: tuple[Kind, ...]
    measure: Callable[[Any], float]
    is_timing: bool = True
    lower_is_better: bool = False

    def select(self, runs: Iterable[Run]) -> list[Run]:
        """The runs that this figure is taken from, whether or not they count."""
        of_kind = (run for run in runs if run.kind in self.kinds)
        return [run for run in of_kind if run.contestant in TIMED or not self.is_timing]

    def medians(self, runs: Iterable[Run]) -> dict[str, float]:
        """Each contestant's median over its runs that count, best first. Give one model's runs."""
        values: dict[str, dict[int, float]] = defaultdict(dict)
        for run in self.select(runs):
            if run.counts:
                values[run.contestant][run.seed] = self.measure(run)  # a repeated seed weighs once
        medians = {name: median(by_seed.values()) for name, by_seed in values.items()}
        return dict(sorted(medians.items(), key=lambda x: x[1], reverse=not self.lower_is_better))

    def peer_medians(self, runs: Iterable[Run]) -> dict[str, float]:
        return self.medians(run for run in runs if run.contestant != OURS)

    def ratio(self, runs: Sequence[Run]) -> float | None:
        """How many times better bayesjax is than the best peer, if both have a run that counts."""
        ours, peers = self.medians(runs).get(OURS), self.peer_medians(runs)
        if ours is None or not peers:
            return None
        best = next(iter(peers.values()))
        return best / ours if self.lower_is_better else ours / best

    def ratios(self, runs: Iterable[Run]) -> dict[str, float]:
        """The ratio for each model that has one."""
        found = {model: self.ratio(its_runs) for model, its_runs in by_model(runs).items()}
        return {model: ratio for model, ratio in found.items() if ratio is not None}

    def mean_ratio(self, runs: Iterable[Run]) -> float | None:
        ratios = self.ratios(runs)
        return geometric_mean(ratios.values()) if ratios else None


def ess_per_1000_gradients(run: Any) -> float:
    return 1000 * run.ess / run.gradients


def ess_per_second(run: Any) -> float:
    return run.ess / run.seconds


FIRST_ANSWER = Figure(
    "First answer", "seconds", ("first",), lambda run: run.seconds, lower_is_better=True
)
GRADIENT_EFFICIENCY = Figure(
    "Gradient efficiency",
    "ESS per 1000 gradients",
    ("first", "later"),
    ess_per_1000_gradients,
    is_timing=False,
)
STEADY_SPEED = Figure("Steady speed", "ESS per second", ("steady",), ess_per_second)
FIGURES = (FIRST_ANSWER, GRADIENT_EFFICIENCY, STEADY_SPEED)


def by_model(runs: Iterable[Run]) -> dict[str, list[Run]]:
    grouped = defaultdict(list)
    for run in runs:
        grouped[run.model].append(run)
    return dict(grouped)
