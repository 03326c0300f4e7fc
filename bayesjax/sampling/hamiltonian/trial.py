"""A frozen kernel's first draws, examined for trouble that a short warm-up could not have met."""

import enum
import functools
from collections.abc import Callable, Iterator

import numpy as np

from bayesjax import diagnostics
from bayesjax.diagnostics.mixing import ess_limit
from bayesjax.sampling.hamiltonian.rows import Row

# Numbers of draws in each chain. Divergences show early, and mixing is judged at the last.
LENGTHS = (300, 1000)
_MAX_ENTRIES = 2**22
_MIN_JUDGED_DRAWS = 100
# Just under what the verdict allows.
_MAX_DIVERGING_SHARE, _MIN_DIVERGING = 0.00175, 5
# A run with fewer draws in all is held to the same ESS per draw, not to the same ESS.
_USUAL_DRAWS = 4000
_BATCH, _CLEARLY_BRISK, _NUM_SUSPECTS = 25, 0.4, 3
# The 1% quantile in units of the median absolute deviation: 5.1 for t(4), 8.5 for t(2).
_HEAVY_TAIL = 7.0


class Trouble(enum.Enum):
    DIVERGENCES = enum.auto()
    SLOW_MIXING = enum.auto()
    HEAVY_TAILS = enum.auto()


class Watch:
    """A copy of the trial's draws. Of a large model, only the slowest coordinates."""

    def __init__(self, num_chains: int, slowest_first: Callable[[], np.ndarray]) -> None:
        self._room = max(_MAX_ENTRIES // (num_chains * LENGTHS[-1]), _NUM_SUSPECTS)
        self._slowest_first = functools.cache(slowest_first)
        self._positions: list[np.ndarray] = []
        self._num_diverging = self._num_draws = 0
        self._is_whole = True

    def add(self, rows: Row) -> None:
        self._is_whole = rows.position.shape[-1] <= self._room
        if not self._is_whole:
            self._positions.append(rows.position[..., self._slowest_first()[: self._room]])
        else:
            self._positions.append(rows.position.copy())
        self._num_diverging += int(np.count_nonzero(rows.column("diverging")))
        self._num_draws += rows.column("diverging").size

    def whole_positions(self) -> np.ndarray | None:
        """The draws so far, or None if only some of their coordinates were kept."""
        return np.concat(self._positions, axis=1) if self._is_whole and self._positions else None

    def diverges_often(self) -> bool:
        return self._num_diverging >= max(_MIN_DIVERGING, _MAX_DIVERGING_SHARE * self._num_draws)

    def trouble(self, num_draws: int, curable: set[Trouble]) -> Trouble | None:
        """Divergences, or else the first `curable` trouble of a run of `num_draws`."""
        if self.diverges_often():
            return Trouble.DIVERGENCES
        troubles = mixing_troubles(np.concat(self._positions, axis=1), num_draws)
        return next((trouble for trouble in troubles if trouble in curable), None)

    def ess_per_draw(self) -> float:
        """Of the slowest coordinate, and zero if one is frozen."""
        position = np.concat(self._positions, axis=1)
        suspects = position[..., np.argsort(_batch_ess_per_draw(position))[:_NUM_SUSPECTS]]
        return float(np.nan_to_num(_least_ess(suspects))) / self._num_draws


def mixing_troubles(position: np.ndarray, num_draws: int) -> Iterator[Trouble]:
    """What may leave a run of `num_draws` that begins so with too small an ESS."""
    chains, length, dimension = position.shape
    if length < _MIN_JUDGED_DRAWS:
        return
    rough = _batch_ess_per_draw(position)
    if rough.min() > _CLEARLY_BRISK:
        return
    suspects = position[..., np.argsort(rough)[:_NUM_SUSPECTS]]
    if _tail_weight(suspects[..., 0]) > _HEAVY_TAIL:
        yield Trouble.HEAVY_TAILS
    projected = _least_ess(suspects) / (chains * length) * max(chains * num_draws, _USUAL_DRAWS)
    if not projected > ess_limit(dimension):
        yield Trouble.SLOW_MIXING


def _least_ess(position: np.ndarray) -> float:
    return float(np.min([diagnostics.ess_bulk(position), diagnostics.ess_tail(position)]))


def _batch_ess_per_draw(position: np.ndarray) -> np.ndarray:
    """A cheap figure for each coordinate, from how much the means of batches vary."""
    chains, length, dimension = position.shape
    batches = position[:, : length - length % _BATCH].reshape(chains, -1, _BATCH, dimension)
    return batches[:, :, ::5].var(axis=(0, 1, 2)) / batches.mean(axis=2).var(axis=(0, 1)) / _BATCH


def _tail_weight(x: np.ndarray) -> float:
    """Of the lighter tail: one long tail is usual for the log of a scale, and HMC copes."""
    low, lower_quartile, median, upper_quartile, high = np.quantile(
        x, [0.01, 0.25, 0.5, 0.75, 0.99]
    )
    return 2 * min(median - low, high - median) / (upper_quartile - lower_quartile)
