"""Diagnostics and intervals of stored draws, beside ArviZ."""

from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

from bayesjax import diagnostics
from benchmarks.diagnostics import autocorrelated_draws, pairs
from benchmarks.features.row import Row, seconds_later

_MIXING_GOAL = 3


def rows() -> Iterator[Row]:
    if find_spec("arviz"):
        yield from _rows(5, is_large=False)
        yield from _rows(500, is_large=True)


def _rows(count: int, is_large: bool) -> Iterator[Row]:
    import arviz
    import xarray

    draws, size = autocorrelated_draws(count), f"4 x 1000 draws x {count}"
    dataset = xarray.Dataset({"x": (("chain", "draw", "parameter"), draws)})
    for feature, jobs in pairs(draws).items():
        yield Row(
            feature, size, "ArviZ", *map(seconds_later, jobs), _MIXING_GOAL if is_large else 1
        )
    others = {
        "MCSE of the mean": (diagnostics.mcse_mean, partial(arviz.mcse, dataset)),
        "Shortest interval": (diagnostics.hdi, partial(arviz.hdi, dataset, 0.95)),
    }
    for feature, (ours, theirs) in others.items():
        times = seconds_later(partial(ours, draws)), seconds_later(theirs)
        yield Row(feature, size, "ArviZ", *times, 2 if is_large else 1)
