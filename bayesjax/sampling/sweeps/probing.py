"""Telling a discrete value that is certain from one that the chains cannot leave.

Spare chains are held at values that no chain has visited, until the continuous variables have
followed, and are then let go. Those that come back show that nothing is there. Those that stay away
have found a region of their own, which matters if it holds comparable mass.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# A region counts if its log mass is within this of the best one's, plus the estimates' noise.
_COMPARABLE, _NOISE_PER_ROOT_DIMENSION = 4.5, 0.5
_MOST_PROBED_ALONE, _PROBES_OF_FEW, _PROBES_OF_MANY = 32, 8, 4
# Where a support has no end, probes go this many times the width of the values seen beyond them.
_REACH = 8
_ROWS_PER_DIMENSION = 4
_FEWEST_LABELS, _RELABELLED_SHARE, _MOVED = 6, 0.9, 3.0


class Visit(NamedTuple):
    """Some successive draws of one chain, or of several that agree."""

    positions: np.ndarray
    log_densities: np.ndarray

    def log_mass(self, discrete: np.ndarray) -> float:
        """Up to a constant: the mean log density, plus the entropy of a normal like the draws."""
        centred = self.positions - self.positions.mean(axis=0, dtype=np.float64)
        # With this much added, a whole number that never changes has no entropy.
        variance = np.mean(centred**2, axis=0) + np.where(discrete, 0.5 / math.pi / math.e, 1e-300)
        entropy = np.log(variance).sum() / 2
        if len(centred) >= _ROWS_PER_DIMENSION * len(variance):
            standard = centred / np.sqrt(variance * len(centred))
            correlation = standard.T @ standard
            np.fill_diagonal(correlation, 1 + 1e-12)
            entropy += np.linalg.slogdet(correlation)[1] / 2
        return float(np.nan_to_num(self.log_densities.mean() + entropy, nan=-np.inf))

    def is_apart_from(self, other: "Visit", discrete: np.ndarray) -> bool:
        """Whether some discrete coordinate stayed on one side of all its values in `other`."""
        own, others = self.positions[:, discrete], other.positions[:, discrete]
        return bool(np.any((own.min(0) > others.max(0)) | (own.max(0) < others.min(0))))

    def is_relabelling_of(self, other: "Visit", discrete: np.ndarray) -> bool:
        """Whether the same groups go by other labels, and continuous variables followed them."""
        shift = np.abs(self.positions.mean(axis=0) - other.positions.mean(axis=0))
        if not np.any((shift > _MOVED * other.positions.std(axis=0))[~discrete]):
            return False
        labels = np.array([np.median(v.positions[:, discrete], axis=0) for v in (self, other)])
        pairs, counts = np.unique(labels.round(), axis=1, return_counts=True)
        matched: list[int] = []
        for index in np.argsort(-counts).tolist():
            if not np.any(pairs[:, matched] == pairs[:, [index]]):
                matched.append(index)
        renamed = counts[matched][pairs[0, matched] != pairs[1, matched]]
        is_kept = counts[matched].sum() >= _RELABELLED_SHARE * counts.sum()
        return bool(is_kept and len(renamed) > 1 and renamed.sum() >= _FEWEST_LABELS)


def comparable_within(dimension: int) -> float:
    """The gap between two estimates of log mass beyond which the lighter region is negligible."""
    return _COMPARABLE + _NOISE_PER_ROOT_DIMENSION * math.sqrt(dimension)


class Unvisited:
    """The values of each discrete coordinate that lie beyond all those in `positions`."""

    def __init__(self, positions: np.ndarray, discrete: np.ndarray, bounds: np.ndarray) -> None:
        self._low, self._high = positions.min(axis=0), positions.max(axis=0)
        reach = _REACH * (1 + self._high - self._low)
        room = np.stack([self._low - bounds[0], bounds[1] - self._high])
        self._room = np.where(np.isfinite(room), room, reach) * discrete
        self.coordinates = np.flatnonzero(self._room.sum(axis=0) > 0)

    def together(self, generator: np.random.Generator) -> Iterator[np.ndarray]:
        """Rows with NaN for "leave as it is": some change every coordinate, and others half."""
        size = len(self.coordinates)
        count = _PROBES_OF_FEW if size <= _MOST_PROBED_ALONE else _PROBES_OF_MANY
        offsets = generator.random(size)
        for index in range(count if size else 0):
            is_changed = generator.random(size) < (0.5 if index % 2 and size > 1 else 1)
            yield self._row(self.coordinates[is_changed], (offsets[is_changed] + index / count) % 1)

    def alone(self, generator: np.random.Generator) -> Iterator[np.ndarray]:
        """Rows that each change one coordinate, since one trap can hide what the others lead to."""
        chosen = generator.permutation(self.coordinates)[:_MOST_PROBED_ALONE]
        for coordinate in chosen[:, None] if 1 < len(self.coordinates) <= 4 * len(chosen) else ():
            yield self._row(coordinate, generator.random(1))

    def _row(self, at: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        below, above = self._room[:, at]
        rank, row = np.floor(quantiles * (below + above)), np.full(len(self._low), np.nan)
        row[at] = np.where(rank < below, self._low[at] - below, self._high[at] + 1 - below) + rank
        return row
