"""Tuning a ladder: its temperatures, its reference, and the kernel on each rung."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from bayesjax.adaptation.scheme import Options, Tuning, filled, for_chains, tuning_for
from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.kernels.base import count_coordinates, pytree_dataclass, static
from bayesjax.kernels.gaussian import Gaussian
from bayesjax.kernels.ladder import LadderInfo, LadderLegs, Tempering
from bayesjax.kernels.metrics import Diagonal

# The reference's standard deviation, in typical moves at the target. Round trips slow down only
# as its logarithm, so the search can afford to look much further than the modes found so far.
_SEARCHING_REACH, _SETTLED_REACH = 60.0, 10.0
_MIN_SWAP_ACCEPTANCE = 0.01


class LadderRow(NamedTuple):
    rungs: PyTree
    position: Array
    jump: Array
    swap_acceptance: Array


def even_ladder(weights: Array, swap_acceptance: Array) -> Array:
    """Inverse temperatures, falling from 1 to 0, between which swaps are equally hard."""
    xp = namespace(weights)
    # For Gaussian log ratios the barrier is √π erfinv(rejection); this is close, and never flat.
    rejection = xp.clip(1 - swap_acceptance, 1e-3, 1 - _MIN_SWAP_ACCEPTANCE)
    barriers = xp.sqrt(-xp.log1p(-(rejection**2)))
    total = xp.concat([xp.zeros(1, weights.dtype), xp.cumsum(barriers)])
    # Barriers are even in the logarithm of the weight, down to where the reference takes over.
    offset = 0.5 * weights[-2]
    wanted = total[-1] * xp.linspace(0, 1, weights.size, dtype=weights.dtype)
    inner = xp.exp(xp.interp(wanted[1:-1], total, xp.log(weights + offset))) - offset
    inner = xp.clip(inner, xp.finfo(weights.dtype).tiny ** 0.5, 1)
    return xp.concat([weights[:1], inner, weights[-1:]]).astype(weights.dtype)


@pytree_dataclass
class LadderTuning(Tuning):
    rungs: Tuning
    """With an axis over the rungs, after that of the chains."""
    weights: Array
    mean: Array
    width: Array
    first_width: Array
    seen: Array
    """The lowest and the highest value of each coordinate at the target."""
    keeps_reference: bool = static()

    def apply(self, kernel: Any) -> Tempering:
        axis = 0 if kernel.is_tuned else None
        count = self.weights.size - 1
        if isinstance(self.weights, np.ndarray):
            inner = kernel.kernel
            each = [
                self._rung(i).apply(_row(inner, i) if kernel.is_tuned else inner)
                for i in range(count)
            ]
            rungs = jax.tree.map(lambda *leaves: np.stack(leaves), *each)
        else:
            rungs = jax.vmap(lambda t, k: t.apply(k), (0, axis), axis_size=count)(
                self.rungs, kernel.kernel
            )
        return kernel.replace(
            kernel=rungs,
            inverse_temperatures=self.weights,
            reference=Gaussian(self.mean, Diagonal(self.width)),
            is_tuned=True,
        )

    def update(self, info: LadderInfo, rate: Array) -> Self:
        return self.replace(rungs=jax.vmap(lambda t, i: t.update(i, rate))(self.rungs, info.rungs))

    def observe(self, legs: LadderLegs) -> LadderRow:
        start, end = (ravel_pytree(state.position)[0] for state in legs.at_target)
        rungs = jax.vmap(lambda t, its: t.observe(its))(self.rungs, legs.rungs)
        return LadderRow(rungs, end, end - start, legs.swap_acceptance)

    def refit(self, rows: LadderRow, is_settling: Array) -> Self:
        chains, count = self.weights.shape
        shared = _row(self.replace(rungs=None), 0)
        weights = even_ladder(shared.weights, rows.swap_acceptance.mean(axis=(0, 1)))
        if not self.keeps_reference:
            shared = shared._covering(rows, is_settling)
        rungs = _over_rungs(
            lambda tuning, rows: tuning.refit(rows, is_settling),
            count - 1,
            self,
            rows.rungs,
            axis=1,
        )
        return for_chains(shared.replace(weights=weights), chains).replace(rungs=rungs)

    def pooled(self) -> Self:
        count = self.weights.shape[1] - 1
        rungs = _over_rungs(lambda tuning, _: tuning.pooled(), count, self, None, axis=0)
        return _row(self.replace(rungs=None), 0).replace(rungs=rungs)

    def _rung(self, index: int) -> Tuning:
        return _row(self.rungs, index)

    def _covering(self, rows: LadderRow, is_settling: Array) -> Self:
        """With a reference that covers every mode seen, and a good way beyond."""
        xp = namespace(self.weights)
        low, high = rows.position.min(axis=(0, 1)), rows.position.max(axis=(0, 1))
        # Once the chains have arrived, a mode that one window misses is not forgotten.
        low = xp.where(is_settling, xp.minimum(low, self.seen[0]), low)
        high = xp.where(is_settling, xp.maximum(high, self.seen[1]), high)
        move = xp.sqrt(xp.mean(rows.jump**2, axis=(0, 1)))
        searching = xp.maximum(_SEARCHING_REACH * move, self.first_width)
        width = xp.maximum(
            xp.where(is_settling, _SETTLED_REACH * move, searching), (high - low) / 2
        )
        is_sound = xp.isfinite(width) & (width > 0)
        return self.replace(
            mean=xp.where(is_sound, (low + high) / 2, self.mean),
            width=xp.where(is_sound, width, self.width),
            seen=xp.stack([low, high]),
        )


def _row(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _over_rungs(function: Any, count: int, tuning: LadderTuning, rows: PyTree, axis: int) -> Any:
    """`function(tuning, rows)` of each rung, stacked along `axis`."""
    if not isinstance(tuning.weights, np.ndarray):
        return jax.vmap(function, (1, 2), axis, axis_size=count)(tuning.rungs, rows)
    results = [
        function(_row(tuning.rungs, np.s_[:, rung]), _row(rows, np.s_[:, :, rung]))
        for rung in range(count)
    ]
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *results)


@tuning_for.register
def _for_ladder(kernel: Tempering, position: PyTree, options: Options) -> Tuning:
    count, shape = len(kernel.inverse_temperatures), (count_coordinates(position),)
    if kernel.is_tuned:
        rungs = jax.vmap(lambda inner: tuning_for(inner, position, options), axis_size=count - 1)(
            kernel.kernel
        )
    else:
        rungs = for_chains(tuning_for(kernel.kernel, position, options), count - 1)
    mean = filled(kernel.reference.mean, shape, options.dtype)
    width = filled(kernel.reference.metric.scale, shape, options.dtype)
    seen = np.full((2, *shape), [[np.inf], [-np.inf]], options.dtype)
    weights = filled(kernel.inverse_temperatures, (count,), options.dtype)
    return LadderTuning(rungs, weights, mean, width, width, seen, kernel.keeps_reference)
