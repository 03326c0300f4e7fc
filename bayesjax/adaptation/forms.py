"""The container that a fitted metric goes in. Its shape is fixed before warm-up starts.

A dense or low-rank container holds any lower rank too, so the choice between diagonal, low-rank
and dense is made while the compiled program stays the same.
"""

from typing import NamedTuple

from bayesjax.adaptation.fisher import Spectrum
from bayesjax.diagnostics.arrays import namespace
from bayesjax.errors import ModelError
from bayesjax.kernels.metrics import DIRECTIONS_PER_BLOCK, Dense, Diagonal, LowRank, Metric

# Up to here a dense product costs less than nearly any gradient.
_MAX_FREE_DIMENSION = 64
_MIN_CAPACITY, _MAX_CAPACITY = 16, 512
_MAX_ENTRIES = 2**18
# The fixed cost model: one gradient costs as much as this many directions of a low-rank metric.
_DIRECTIONS_PER_GRADIENT = 100


class Form(NamedTuple):
    """A container with room for `capacity` directions."""

    capacity: int
    is_dense: bool

    @property
    def cost_per_direction(self) -> float:
        """In gradients."""
        return 0 if self.is_dense else 1 / _DIRECTIONS_PER_GRADIENT

    def metric(self, spectrum: Spectrum) -> Metric:
        scale, directions, stretch = spectrum
        xp = namespace(scale)
        if self.capacity == 0:
            return Diagonal(scale)
        if self.is_dense:
            correction = directions.mT * (stretch - 1)[..., None, :] @ directions
            return Dense(scale, xp.eye(scale.shape[-1], dtype=scale.dtype) + correction)
        batch, spare = scale.shape[:-1], self.capacity - stretch.shape[-1]
        return LowRank(
            scale,
            xp.concat([directions, xp.zeros((*batch, spare, scale.shape[-1]), scale.dtype)], -2),
            xp.concat([stretch, xp.ones((*batch, spare), scale.dtype)], -1),
            rank=xp.sum(stretch != 1, axis=-1, dtype=xp.int32),
        )


def choose_form(name: str, dimension: int) -> Form:
    if name == "auto":
        name = "dense" if dimension <= _MAX_FREE_DIMENSION else "low_rank"
    if name == "diagonal":
        return Form(0, is_dense=False)
    if name == "dense":
        return Form(dimension, is_dense=True)
    if name == "low_rank":
        room = min(dimension, _MAX_CAPACITY, max(_MIN_CAPACITY, _MAX_ENTRIES // dimension))
        return Form(room + -room % DIRECTIONS_PER_BLOCK, is_dense=False)
    raise ModelError(f"metric is {name!r}; choose 'auto', 'diagonal', 'low_rank' or 'dense'.")
