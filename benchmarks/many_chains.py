"""ESS per second of many short chains once compiled, warm-up included, beside ChEES and NUTS.

A peer is cut off at the time limit, or as soon as it is far behind. Even with independent draws it
could then have made no more than (chains · draws) / seconds, and the ratio is a lower bound.
"""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean
from typing import Any, NamedTuple

from benchmarks import command_line, markdown, posteriors
from benchmarks.contestants import OURS
from benchmarks.contestants.interface import Setup
from benchmarks.figures import ess_per_second
from benchmarks.results import Results, Run
from benchmarks.worker import rhat_limit, start_workers

PEERS = ("blackjax_chees", "blackjax_low_rank")
FAR_BEHIND = 6
_OUR_TIME_LIMIT = 600


class Speed(NamedTuple):
    """A run and its ESS per second: measured, at most this if cut off, and zero if it failed."""

    run: Run
    rate: float

    def __str__(self) -> str:
        if self.run.status == "cut off":
            return f"under {markdown.number(self.rate)}"
        return markdown.number(self.rate) if self.run.counts else self.run.status


def race(model: str, peers: list[str], setup: Setup, time_limit: float) -> Iterator[Speed]:
    """Ours comes first. The contestants compile side by side, and then run one at a time."""
    total = setup.num_chains * setup.max_draws
    with start_workers([OURS, *peers], model, partial(posteriors.load, model), setup) as workers:
        limit: float = _OUR_TIME_LIMIT
        for worker in workers:
            run = worker.run("later", 0, setup.max_draws, limit)
            rate = ess_per_second(run) if run.counts else total / limit * (run.status == "cut off")
            yield Speed(run, rate)
            if worker.contestant == OURS:
                limit = min(time_limit, FAR_BEHIND * total / rate) if rate else time_limit


def ratio(speeds: list[Speed]) -> tuple[float, bool] | None:
    """Ours over the best peer, and whether that is only a lower bound. None if a side failed."""
    ours, best = speeds[0], max(speeds[1:], key=lambda speed: speed.rate)
    if not (ours.run.counts and best.rate):
        return None
    return ours.rate / best.rate, not best.run.counts


def page(races: dict[str, list[Speed]], setup: Setup, environment: dict[str, Any]) -> list[str]:
    def shown(found: tuple[float, bool] | None) -> str:
        return "over " * found[1] + markdown.number(found[0], "x") if found else "-"

    ratios = [found for speeds in races.values() if (found := ratio(speeds))]
    names = [speed.run.contestant for speed in next(iter(races.values()))]
    rows = [[model, *map(str, speeds), shown(ratio(speeds))] for model, speeds in races.items()]
    if ratios:
        values, bounds = zip(*ratios, strict=True)
        mean = shown((geometric_mean(values), any(bounds)))
        rows.append([f"Geometric mean of {len(ratios)}", *[""] * len(names), mean])
    return [
        f"# {setup.num_chains} chains of {setup.max_draws} draws, ESS per second",
        markdown.environment_line(environment),
        f"A run counts if it agrees with the reference and R-hat is under "
        f"{rhat_limit(setup.max_draws):.3f}. A peer that was cut off is credited with independent "
        "draws in the time that it had.",
        markdown.table(["Model", *names, "Ratio"], rows),
    ]


def main() -> None:
    options = _parse()
    peers = command_line.keep_installed(options.contestants)
    models = command_line.keep_present(options.models, posteriors.available(), "no data")
    setup = Setup(
        options.draws,
        options.chains,
        vectorised=True,
        exact_starts=options.exact_starts,
        precompiled=True,
    )
    results, races = Results(options.out / "many_chains.json"), {}
    for model in models:
        races[model] = list(race(model, peers, setup, options.time_limit))
        for speed in races[model]:
            command_line.record(results, speed.run)
    markdown.publish(options.out / "many_chains.md", page(races, setup, results.environment))


def _parse() -> Namespace:
    parser = command_line.make_parser("benchmarks.many_chains", __doc__)
    command_line.add_contestants(parser, (*PEERS, "blackjax_diagonal"), time_limit=60)
    parser.set_defaults(contestants=PEERS)
    command_line.add_subset(parser, "--models", posteriors.NAMES, "posteriors to sample")
    command_line.add_count(parser, "--chains", 256, "chains")
    command_line.add_count(parser, "--draws", 200, "draws for each chain")
    parser.add_argument(
        "--exact-starts", action="store_true", help="give bayesjax the peers' starts, not an init"
    )
    return parser.parse_args()


if __name__ == "__main__":
    main()
