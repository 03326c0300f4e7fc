"""Totals of the sampler's statistics, which grow with the chains and not with the draws."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesjax.diagnostics.arrays import running_max
from bayesjax.diagnostics.mapped import stretches

FLAGS = ("diverging", "out_of_support", "hit_pole", "nan_gradient", "hit_max_steps")

Tally = dict[str, np.ndarray]


def tallied(stats: Mapping[str, np.ndarray], before: Tally) -> Tally:
    """`before`, which may be empty, with the next (chain, draw) statistics added.

    It holds `chains` and `draws`, a count for each flag, each chain's `latest_stay` and
    `longest_stay` in one place, and the sums behind `energy_fraction`.
    """
    if not stats:
        return before
    chains, draws = next(iter(stats.values())).shape
    counts = {name: np.count_nonzero(stats[name]) for name in FLAGS if name in stats}
    after: dict[str, Any] = {name: np.int64(n) + before.get(name, 0) for name, n in counts.items()}
    after |= {"chains": np.int64(chains), "draws": np.int64(draws) + before.get("draws", 0)}
    if "moved" in stats:
        counter = np.arange(1, draws + 1) + before.get("latest_stay", np.zeros((1, 1), int))
        stays = counter - running_max(counter * (stats["moved"] != 0))
        longest = np.maximum(stays.max(axis=-1), before.get("longest_stay", 0))
        after |= {"latest_stay": stays[:, -1:].copy(), "longest_stay": longest}
    if "energy" in stats:
        after |= _energy_sums(stats["energy"].astype(float, copy=False), before)
    return after


def tally_of(stats: Mapping[str, np.ndarray]) -> Tally:
    """Of a whole run: one statistic at a time, and of that a stretch at a time."""
    tally: Tally = {}
    for name, column in stats.items():
        own: Tally = {}
        for stretch in stretches(column):
            own = tallied({name: stretch}, own)
        tally |= own
    return tally


def energy_fraction(tally: Tally) -> np.ndarray:
    """Each chain's E-BFMI."""
    total, squares, squared_jumps = tally["energy_sums"]
    with np.errstate(all="ignore"):
        return squared_jumps / (squares - total**2 / tally["draws"])


def _energy_sums(energy: np.ndarray, before: Tally) -> Tally:
    first, last = before.get("energy_ends", [energy[:, :1]] * 2)
    with np.errstate(all="ignore"):
        shifted, jumps = energy - first, np.diff(energy, prepend=last)
        sums = np.array(
            [shifted.sum(axis=-1), np.vecdot(shifted, shifted), np.vecdot(jumps, jumps)]
        )
        sums += before.get("energy_sums", 0)
    return {"energy_sums": sums, "energy_ends": np.array([first, energy[:, -1:]])}
