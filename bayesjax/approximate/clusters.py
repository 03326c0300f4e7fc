"""Where EM starts: several quick k-means partitions, found side by side."""

from typing import NamedTuple

import numpy as np

_LLOYD_STEPS = 5


class Partition(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray
    """By coordinate, pooled over the clusters."""


def subsample(
    rng: np.random.Generator, rows: np.ndarray, shares: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted rows that stand for all. Far ones are favoured, to keep a small, distant cluster."""
    variances = np.einsum("n,ni,ni->i", shares, rows, rows)
    distances = shares * np.einsum(
        "ni,ni,i->n", rows, rows, 1 / np.where(variances > 0, variances, 1)
    )
    chances = shares + distances / (distances.sum() or 1)
    chosen = rng.choice(len(rows), size, p=chances / chances.sum())
    weights = shares[chosen] / chances[chosen]
    return chosen, weights / weights.sum()


def partitions(
    rng: np.random.Generator, rows: np.ndarray, shares: np.ndarray, num_clusters: int, count: int
) -> list[Partition]:
    """Up to `count` distinct ones. Every other one standardises the coordinates first."""
    centre = shares @ rows
    centred = rows - centre
    variances = shares @ centred**2
    # (start, coordinate): the weight of each squared difference
    metrics = np.ones((count, rows.shape[1]))
    metrics[1::2] = 1 / np.where(variances > 0, variances, 1)
    means = _seeds(rng, centred, shares, metrics, num_clusters)
    labels = np.zeros(0, int)
    for _ in range(_LLOYD_STEPS):
        distances = _distances(means, centred, metrics)
        nearest = distances.argmin(1)
        if np.array_equal(nearest, labels):
            break
        labels = nearest
        owned = (labels[:, None] == np.arange(num_clusters)[:, None]) * shares
        weights = owned.sum(2, keepdims=True)
        means = np.where(weights > 0, owned @ centred / np.where(weights > 0, weights, 1), means)
    distinct = {}
    for weight, mean, label in zip(weights[..., 0], means, nearest, strict=True):
        within = shares @ (centred - mean[label]) ** 2
        weight = np.maximum(weight, 0.1 / len(rows))
        distinct[f"{within @ metrics[-1]:.9e}"] = Partition(
            weight / weight.sum(), mean + centre, within
        )
    return list(distinct.values())


def _distances(means: np.ndarray, rows: np.ndarray, metrics: np.ndarray) -> np.ndarray:
    """(start, mean, row): the squared distance, less the row's squared length."""
    scaled = means * metrics[:, None]
    products = (-2 * scaled.reshape(-1, rows.shape[1]) @ rows.T).reshape(*means.shape[:2], -1)
    products += (scaled * means).sum(2, keepdims=True)
    return products


def _seeds(
    rng: np.random.Generator, rows: np.ndarray, shares: np.ndarray, metrics: np.ndarray, count: int
) -> np.ndarray:
    """Greedy k-means++: each seed is the best of a few rows drawn far from the earlier seeds."""
    starts, trials = np.arange(len(metrics)), 2 + int(np.log(count))
    lengths = (metrics @ (rows**2).T)[:, None]
    nearest = np.full((len(starts), 1, len(rows)), np.inf)
    chances = np.tile(shares, (len(starts), 1))
    seeds: list[np.ndarray] = []
    for _ in range(count):
        totals = np.cumsum(chances, 1)
        marks = rng.random((len(starts), trials if seeds else 1)) * totals[:, -1:]
        tried = rows[[np.searchsorted(*pair) for pair in zip(totals, marks, strict=True)], :]
        gaps = np.clip(_distances(tried, rows, metrics) + lengths, 0, nearest)
        best = (gaps @ shares).argmin(1)
        seeds.append(tried[starts, best])
        nearest = gaps[starts, best][:, None]
        chances = nearest[:, 0] * shares
    return np.stack(seeds, 1)
