"""The length of a path: a quarter turn of the posterior's widest direction.

That leaves both a coordinate and its square uncorrelated with where they began. A longer path
would make draws antithetic, which flatters means and starves variances and tails.
"""

import math

from bayesjax.adaptation.fisher import sum_squares
from bayesjax.arrays import Array, namespace
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC

QUARTER_TURN = math.pi / 2
_POWER_ITERATIONS = 6
# The largest of many noisy spreads overstates the truth.
_SPREAD_DISCOUNT = 0.92
# To save a step, a path may fall short by a fraction of one, and its steps may stretch a little.
_SLACK, _MAX_STRETCH = 0.25, 1.07
# Two steps beat one as soon as one is rejected more than about one time in seven.
_SAFE_SINGLE_STEP = 1.65
_MAX_JITTER = 0.5


def widest_spread(positions: Array, gradients: Array) -> Array:
    """The largest standard deviation of whitened, centred rows, at least 1.

    A variance is taken as 1 + cov(z, z + g). That is unbiased, as cov(z, g) = -1 for any smooth
    density, and free of noise where the metric is right. The candidates are the coordinates, and
    the leading direction of the first half of the rows as measured on the second.
    """
    xp = namespace(positions)
    count, residuals = positions.shape[0], positions + gradients
    excess = xp.einsum("ij,ij->j", positions, residuals) / count
    half = count // 2
    early, early_residuals = positions[:half], residuals[:half]
    direction = xp.sqrt(xp.abs(excess)) * xp.sign(positions[0])
    for _ in range(_POWER_ITERATIONS):
        turned = (early @ direction) @ early_residuals + (early_residuals @ direction) @ early
        direction = direction + turned / max(count, 1)
        direction = direction / (xp.linalg.norm(direction) + xp.finfo(direction.dtype).tiny)
    along = xp.mean((positions[half:] @ direction) * (residuals[half:] @ direction))
    variance = 1 + xp.fmax(xp.fmax(xp.max(excess), along), 0)
    # Against a hard wall cov(z, g) is not -1, and the plain variance is all there is.
    return xp.sqrt(xp.fmax(xp.fmin(variance, 2 * xp.sum(sum_squares(positions)) / count), 1))


def fit_path(kernel: Hamiltonian, step_size: Array, spread: Array, max_steps: Array) -> Hamiltonian:
    """`kernel` with steps of about `step_size`, and for HMC a path that suits `spread`."""
    xp = namespace(step_size)
    if not isinstance(kernel, HMC):
        return kernel.replace(step_size=xp.minimum(step_size, 0.75 * QUARTER_TURN))
    length = QUARTER_TURN * xp.maximum(_SPREAD_DISCOUNT * spread, 1)
    one_will_do = (step_size > _SAFE_SINGLE_STEP) & (length == QUARTER_TURN)
    several = xp.maximum(xp.ceil(length / step_size - _SLACK), 2)
    num_steps = xp.where(one_will_do, 1, several)
    return kernel.replace(
        step_size=xp.minimum(length / num_steps, _MAX_STRETCH * step_size),
        num_steps=xp.minimum(num_steps, max_steps),
        # Jitter keeps the narrower directions from coming full circle.
        jitter=xp.clip(1.5 * (spread - 1), 0.2, _MAX_JITTER),
    )
