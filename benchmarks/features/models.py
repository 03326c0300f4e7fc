"""The reference posteriors as a `Model`, beside their hand-written log densities.

Both start from one point with one key, and make the same number of draws.
"""

import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import bayesjax as bj
from bayesjax.models.target import build_target
from benchmarks import posteriors
from benchmarks.features.row import Row, in_fresh_process, seconds_once
from benchmarks.posteriors.as_models import MODELS

_FIRST = ("eight_schools", "radon")
_LATER = ("eight_schools", "kidiq", "ark", "garch", "gauss_mix", "hmm_example", "sblrc", "radon")
_PEER = "hand-written density"
_GOAL = 0.9
_KEYS = 5


def _jobs(name: str, start: Any) -> list[Callable[[int], Any]]:
    posterior, start = posteriors.load(name), np.array(start)
    options = {"data": posterior.data, "progress": False}
    return [
        lambda key: bj.sample(MODELS[name], key=key, **options).draws,
        lambda key: posterior.report(
            bj.sample(posterior.logdensity, start, key=key, **options).draws
        ),
    ]


def _start(name: str) -> list[float]:
    target = build_target(MODELS[name], data=posteriors.load(name).data, gradient=False)
    return target.points[0].tolist()


def first_answer(name: str, start: list[float], side: int) -> float:
    job = _jobs(name, start)[side]
    return seconds_once(lambda: job(0))


def _later_answers(name: str) -> list[float]:
    jobs = _jobs(name, _start(name))
    # Taking turns spreads any drift of the machine over both. The first turn compiles.
    turns = [
        [seconds_once(lambda job=job, key=key: job(key)) for job in jobs]  # type: ignore[misc]
        for key in range(1 + _KEYS)
    ]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def rows() -> Iterator[Row]:
    available = posteriors.available()
    for name in (name for name in _FIRST if name in available):
        start = _start(name)
        turns = [[in_fresh_process(first_answer, name, start, s) for s in (0, 1)] for _ in range(2)]
        ours, theirs = map(min, zip(*turns, strict=True))
        yield Row("Model, first answer", name, _PEER, ours, theirs, _GOAL)
    for name in (name for name in _LATER if name in available):
        ours, theirs = _later_answers(name)
        yield Row("Model, later answer", name, _PEER, ours, theirs, _GOAL)
