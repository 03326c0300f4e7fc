"""A frozen kernel's first draws, examined for trouble that a short warm-up could not have met."""

import enum
from collections.abc import Iterator

import numpy as np

from bayesjax import diagnostics
from bayesjax.diagnostics.mixing import ess_limit
from bayesjax.sampling.block import Row

# Numbers of draws in each chain. Divergences show early, and mixing is judged at the last.
CHECKPOINTS = (300, 1000)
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


def diverges_often(rows: Row) -> bool:
    diverging = rows.column("diverging")
    return bool(diverging.sum() >= max(_MIN_DIVERGING, _MAX_DIVERGING_SHARE * diverging.size))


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
    ess = min(np.min(diagnostics.ess_bulk(suspects)), np.min(diagnostics.ess_tail(suspects)))
    projected = ess / (chains * length) * max(chains * num_draws, _USUAL_DRAWS)
    if not projected > ess_limit(dimension):
        yield Trouble.SLOW_MIXING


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
