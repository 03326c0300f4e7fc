"""The container that a fitted metric goes in. Its shape is fixed before warm-up starts.

A dense or low-rank container holds any lower rank too, so the choice between diagonal, low-rank
and dense is made while the compiled program stays the same.
"""

from typing import NamedTuple

from bayesjax.adaptation.fisher import Spectrum
from bayesjax.arrays import namespace
from bayesjax.errors import ModelError
from bayesjax.kernels.metrics import DIRECTIONS_PER_BLOCK, Dense, Diagonal, LowRank, Metric

# Up to here a dense product costs less than nearly any gradient.
_MAX_FREE_DIMENSION = 64
_MIN_CAPACITY, _MAX_CAPACITY, _MAX_ENTRIES = 16, 512, 2**19
_MAX_DENSE_DIMENSION = 4000
# The cost model, in multiply-adds for each coordinate. A direction costs 4; pricing it at half
# that leans towards saving gradients, whose cost the price list tends to underrate.
_PER_DIRECTION, _PER_STEP, _TYPICAL_GRADIENT = 2, 20, 200
# A low-rank metric may cost as much as this many gradients.
_MAX_PRICE = 2


class Form(NamedTuple):
    """A container with room for `capacity` directions."""

    capacity: int
    is_dense: bool = False
    cost_per_direction: float = 0.0
    """In gradients."""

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
            xp.concat(
                [directions, xp.zeros((*batch, spare, scale.shape[-1]), scale.dtype)], axis=-2
            ),
            xp.concat([stretch, xp.ones((*batch, spare), scale.dtype)], axis=-1),
            rank=xp.sum(stretch != 1, axis=-1, dtype=xp.int32),
        )


def choose_form(name: str, dimension: int, gradient_work: float | None = None) -> Form:
    """The container for `metric=name`. `gradient_work` is in multiply-adds, where it is known."""
    if not isinstance(name, str) or name not in ("auto", "diagonal", "low_rank", "dense"):
        raise ModelError(f"metric is {name!r}; choose 'auto', 'diagonal', 'low_rank' or 'dense'.")
    if name == "diagonal":
        return Form(0)
    if name == "dense" and dimension > _MAX_DENSE_DIMENSION:
        raise ModelError(
            f"metric='dense' is limited to {_MAX_DENSE_DIMENSION:,} dimensions, and the model has "
            f"{dimension:,}. Use 'auto' or 'low_rank'."
        )
    if name == "dense" or (name == "auto" and dimension <= _MAX_FREE_DIMENSION):
        return Form(dimension, is_dense=True)
    per_coordinate = _TYPICAL_GRADIENT if gradient_work is None else gradient_work / dimension
    cost = _PER_DIRECTION / (_PER_STEP + per_coordinate)
    room = min(int(_MAX_PRICE / cost), _MAX_CAPACITY, _MAX_ENTRIES // dimension)
    room = min(max(room, _MIN_CAPACITY), dimension)
    return Form(room + -room % DIRECTIONS_PER_BLOCK, cost_per_direction=cost)
