"""How long `sample` warms up a kernel that has a `Tuning`, and how many transitions make a draw."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayesjax import diagnostics

_FIRST_WINDOW, _GROWTH, _MAX_SEARCHES, _LONGEST_WINDOW = 20, 1.25, 22, 6000
_MIN_ARRIVED_WINDOW, _MIN_SETTLED_WINDOW = 30, 80
# Chains have arrived once a window holds this many effective draws of each, and this many in all.
_ARRIVED_PER_CHAIN, _ARRIVED_IN_ALL = 5, 20
_SETTLED, _SETTLED_PER_DIMENSION, _MOST_SETTLED = 100, 6, 400
# Kept draws may be this autocorrelated: 4,000 of them are then worth 1,300.
_DRAWS_PER_EFFECTIVE = 3.0
_MOST_CHAINS, _MOST_COORDINATES, _FEWEST_DRAWS = 16, 256, 10


class Stage(NamedTuple):
    """One window of warm-up."""

    length: int
    is_settling: bool
    refits: bool = True


Window = Callable[[Stage], float]
"""Runs a window, and returns the effective draws that a chain makes in one transition."""


def watched(dimension: int) -> tuple[slice, slice, slice]:
    """The part of (chain, draw, dimension) positions that decisions go by."""
    return np.s_[:_MOST_CHAINS, :, :: math.ceil(dimension / _MOST_COORDINATES)]


def efficiency(draws: np.ndarray, may_be_constant: np.ndarray, with_tails: bool) -> float:
    """The slowest coordinate's effective draws for each draw, from (chain, draw, dimension)."""
    if draws.shape[1] < _FEWEST_DRAWS:
        return 1.0
    sizes = diagnostics.ess_bulk(draws)
    if with_tails:
        sizes = np.fmin(sizes, diagnostics.ess_tail(draws))
    # A rare label shows too little in one window to be judged.
    commonest = np.mean(draws == np.median(draws, axis=(0, 1)), axis=(0, 1))
    sizes = np.where(may_be_constant & (commonest > 0.9), np.inf, np.nan_to_num(sizes))
    return min(float(sizes.min()) / draws[..., 0].size, 1.0)


def has_mixed(rate: float, length: int, wanted: float = _ARRIVED_PER_CHAIN) -> bool:
    """Whether a window shows that the chains have arrived, with `wanted` effective draws each."""
    return rate * length >= wanted and length >= _MIN_ARRIVED_WINDOW


def warm_up_as_needed(run: Window, chains: int, dimension: int, is_tunable: bool) -> float | None:
    """Returns the transitions that a kept draw should have, or None if the chains never agreed."""
    wanted, length = max(_ARRIVED_PER_CHAIN, _ARRIVED_IN_ALL / chains), _FIRST_WINDOW
    for _ in range(_MAX_SEARCHES):
        rate = run(Stage(length, is_settling=False))
        if has_mixed(rate, length, wanted):
            break
        length = int(length * _GROWTH)
    else:
        rate = run(Stage(length, is_settling=True, refits=False))
        return thinning(rate) if rate * length >= wanted / 2 else None
    in_all = min(_SETTLED + _SETTLED_PER_DIMENSION * dimension * is_tunable, _MOST_SETTLED)
    wanted = max(2 * wanted, in_all / chains)
    while is_tunable:
        length = min(2 * length, _LONGEST_WINDOW)
        rate = run(Stage(length, is_settling=True))
        if rate * length >= wanted or length == _LONGEST_WINDOW:
            break
    length = int(np.clip(wanted / max(rate, 1e-9), _MIN_SETTLED_WINDOW, _LONGEST_WINDOW))
    return thinning(run(Stage(length, is_settling=True, refits=False)))


def warm_up_for(run: Window, budget: int) -> float:
    """`warm_up_as_needed` in exactly `budget` transitions: half to search, a quarter to settle."""
    left, length = budget, _FIRST_WINDOW
    while left - length >= budget // 2:
        run(Stage(length, is_settling=False))
        left, length = left - length, int(length * _GROWTH)
    if left >= 2 * _FIRST_WINDOW:
        run(Stage(left // 2, is_settling=True))
        left -= left // 2
    if not left:
        return 1
    # A window cannot show an autocorrelation that is longer than itself.
    return thinning(max(run(Stage(left, is_settling=left < budget, refits=False)), 1 / left))


def thinning(rate: float) -> float:
    """The transitions for a kept draw, if each is worth `rate` effective draws."""
    return 1 / (_DRAWS_PER_EFFECTIVE * max(rate, 1e-9))
