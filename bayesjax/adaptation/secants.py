"""Tuning a gradient kernel whose density changes between steps, as in Gibbs and tempering.

The metric is fitted to the changes in position and gradient over each move. Both ends of a move
share one density, so this finds the curvature of the block given the rest, and of each mode apart.
"""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from bayesjax.adaptation.fisher import Spectrum
from bayesjax.adaptation.forms import Form, choose_form
from bayesjax.adaptation.path import QUARTER_TURN
from bayesjax.adaptation.pooled import fit_pooled
from bayesjax.adaptation.scheme import (
    Options,
    Tuning,
    filled,
    for_chains,
    geometric_mean,
    nudged,
    tuning_for,
)
from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.kernels.base import Leg, count_coordinates, pytree_dataclass, static
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.hmc import HMC
from bayesjax.kernels.langevin import MALA
from bayesjax.kernels.metrics import Metric

_MALA_ACCEPTANCE = 0.574  # Roberts and Rosenthal 1998
_MAX_STEPS, _JITTER = 16, 0.4
# A new metric deserves a step in this range. One that is too long shrinks within a few moves.
_FRESH_STEPS = 0.25, 1.5


@pytree_dataclass
class SecantTuning(Tuning):
    step_size: Array
    metric: Metric
    ceiling: Array
    form: Form = static()
    target: float = static()

    def apply(self, kernel: Any) -> Any:
        kernel = kernel.replace(step_size=self.step_size, metric=self.metric)
        if not isinstance(kernel, HMC):
            return kernel
        num_steps = namespace(self.step_size).clip(QUARTER_TURN / self.step_size, 1, _MAX_STEPS)
        return kernel.replace(num_steps=num_steps, jitter=0 * num_steps + _JITTER)

    def update(self, info: Any, rate: Array) -> Self:
        # A wall is no error of integration, and no step is short enough to avoid it.
        at_wall = jnp.where(info.num_steps > 1, self.target, self.target - 0.3)
        acceptance = jnp.where(
            info.out_of_support, jnp.maximum(at_wall, info.acceptance), info.acceptance
        )
        step_size = nudged(self.step_size, acceptance - self.target, rate)
        return self.replace(step_size=jnp.minimum(step_size, self.ceiling))

    def observe(self, legs: Leg) -> tuple[Array, Array]:
        start, end = (
            [ravel_pytree(part)[0] for part in (state.position, state.gradient)] for state in legs
        )
        return end[0] - start[0], end[1] - start[1]

    def refit(self, rows: tuple[Array, Array], is_settling: Array) -> Self:
        xp, chains = namespace(self.step_size), len(self.step_size)
        # Independent draws lie √2 standard deviations apart.
        jumps, changes = (x.swapaxes(0, 1).reshape(-1, x.shape[-1]) * 0.5**0.5 for x in rows)
        old_scale = self.metric.scale[0]
        # Far out, one gradient can outweigh all the rest, so each move counts alike.
        sizes = xp.linalg.norm(changes * old_scale, axis=1) + xp.linalg.norm(
            jumps / old_scale, axis=1
        )
        is_usable = xp.isfinite(sizes) & (sizes > 0)
        typical = xp.exp(
            xp.sum(xp.log(xp.where(is_usable, sizes, 1))) / xp.maximum(is_usable.sum(), 1)
        )
        weights = xp.minimum(1, 3 * typical / xp.where(is_usable, sizes, 1))[:, None]
        jumps, changes = (
            xp.where(is_usable[:, None], x * weights, 0).astype(x.dtype) for x in (jumps, changes)
        )
        metric = self.form.metric(fit_pooled(jumps, changes, old_scale, self.form))
        fresh = xp.minimum(xp.clip(self.step_size, *_FRESH_STEPS), self.ceiling)
        new = self.replace(
            step_size=xp.where(is_settling, geometric_mean(self.step_size), fresh),
            metric=for_chains(jax.tree.map(xp.asarray, metric), chains),
        )
        return jax.tree.map(
            lambda fresh, stale: xp.where(is_usable.any(), fresh, stale).astype(stale.dtype),
            new,
            self,
        )

    def pooled(self) -> Self:
        return super().pooled().replace(step_size=geometric_mean(self.step_size))


@tuning_for.register
def _for_gradients(kernel: Hamiltonian, position: PyTree, options: Options) -> Tuning:
    dimension, dtype = count_coordinates(position), options.dtype
    form = choose_form("diagonal" if dimension == 1 else options.metric, dimension)
    metric = form.metric(Spectrum.diagonal(filled(kernel.metric.scale, (dimension,), dtype)))
    split = filled(kernel.split, (), dtype)
    widest_angle = QUARTER_TURN * (1 if isinstance(kernel, HMC) else 0.75)
    return SecantTuning(
        filled(kernel.step_size, (), dtype),
        jax.tree.map(lambda leaf: namespace(leaf).asarray(leaf), metric),
        filled(split * widest_angle + (1 - split) * 1e6, (), dtype),
        form,
        _MALA_ACCEPTANCE if isinstance(kernel, MALA) else options.target_acceptance,
    )
