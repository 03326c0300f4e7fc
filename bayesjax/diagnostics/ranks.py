"""Rank normalisation (Vehtari, Gelman, Simpson, Carpenter and Bürkner, 2021)."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from bayesjax.arrays import Array, namespace
from bayesjax.diagnostics.arrays import pool, running_max, scatter


class Ranking:
    """One sort of (parameter, chain, draw) rows, shared by all that depends on their order."""

    def __init__(self, rows: Array) -> None:
        self.shape = rows.shape
        # Tied draws share a score, so their order is free and the faster unstable sort will do.
        self.ordered, self.origins = _sort(pool(rows), stable=False)

    def scores(self) -> Array:
        """Each draw's rank as a standard normal quantile."""
        return self._place(_sorted_scores(self.ordered), self.origins)

    def folded_scores(self) -> Array:
        """The scores of the distance from the median, which show differences in spread."""
        xp = namespace(self.ordered)
        middle = self.ordered.shape[1] // 2  # split chains have an even number of draws
        median = (self.ordered[:, middle - 1, None] + self.ordered[:, middle, None]) / 2
        # Read outwards, the distances are two rising runs, which a stable sort merely merges.
        distances, order = _sort(xp.abs(_outwards(self.ordered) - median), stable=True)
        return self._place(_sorted_scores(distances), _outwards(self.origins).ravel()[order])

    def _place(self, scores: Array, origins: Array) -> Array:
        xp = namespace(scores)
        largest = self.ordered[:, -1:]  # a NaN sorts last
        spoiler = xp.where(xp.isnan(largest), largest, 0)
        return scatter(scores + spoiler, origins).reshape(self.shape)


def _outwards(x: Array) -> Array:
    """Each row from its middle to its start, and then from its middle to its end."""
    middle = x.shape[1] // 2
    return namespace(x).concat([x[:, middle - 1 :: -1], x[:, middle:]], axis=-1)


def _sort(pooled: Array, stable: bool) -> tuple[Array, Array]:
    """Sorted rows, and where in the flattened input each value came from."""
    xp = namespace(pooled)
    count, size = pooled.shape
    origins = xp.argsort(pooled, axis=-1, stable=stable)
    origins += size * xp.arange(count)[:, None]
    return pooled.ravel()[origins], origins


def _sorted_scores(ordered: Array) -> Array:
    """Normal scores of sorted rows, where ties take their average rank."""
    xp = namespace(ordered)
    count, size = ordered.shape
    edge = xp.ones((count, 1), bool)
    is_boundary = xp.concat([edge, ordered[:, 1:] != ordered[:, :-1], edge], axis=-1)
    positions = xp.arange(size, dtype=xp.int32)
    first = running_max(is_boundary[:, :-1] * positions)
    last_from_end = running_max(is_boundary[:, :0:-1] * positions)[:, ::-1]
    places = first + (size - 1 - last_from_end)
    if xp is np:
        return np.take(_score_table(size).astype(ordered.dtype, copy=False), places)
    from jax.scipy.special import ndtri

    # A table would be compiled into the program, and be twice the size of a parameter's draws.
    nearer = xp.minimum(places, 2 * (size - 1) - places).astype(ordered.dtype)
    return xp.sign(size - 1 - places) * ndtri(_blom_probability(nearer, size))


def _blom_probability(place: Array, size: int) -> Array:
    """Places 0, 1, 2, ... stand for ranks 1, 1.5, 2, ..."""
    return (place / 2 + 1 - 3 / 8) / (size + 1 / 4)


@lru_cache(maxsize=4)
def _score_table(size: int) -> np.ndarray:
    """Blom's scores for ranks 1, 1.5, ..., size; scipy.special is too slow to import."""
    probabilities = _blom_probability(np.arange(size - 1), size)
    lower = np.fromiter(map(NormalDist().inv_cdf, probabilities.tolist()), float, size - 1)
    return np.concatenate([lower, [0.0], -lower[::-1]])
