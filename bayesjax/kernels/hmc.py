"""Hamiltonian Monte Carlo: a path whose length is set before it starts."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from bayesjax.arguments import in_range
from bayesjax.kernels.accept import acceptance_probability, select
from bayesjax.kernels.arguments import hamiltonian_fields
from bayesjax.kernels.base import LogDensity, pytree_dataclass
from bayesjax.kernels.hamiltonian import Choice, Draw, Hamiltonian, Path
from bayesjax.kernels.metrics import Metric


@pytree_dataclass
class HMC(Hamiltonian):
    """Takes `num_steps · (1 ± jitter)` steps, rounded, and accepts or rejects the last point."""

    num_steps: jax.Array
    jitter: jax.Array

    def open_rule(self, path: Path) -> jax.Array:
        spread = self.jitter * (2 * path.noise.uniforms[1] - 1)
        num_steps = (self.num_steps * (1 + spread) + 0.5).astype(np.int32)
        return num_steps * self.refinement(path.noise)

    def apply_rule(self, path: Path) -> Path:
        return path._replace(done=path.broken | (path.num_steps >= path.rule))

    def choose(self, path: Path) -> Choice:
        acceptance = acceptance_probability(path.origin.energy - path.energy)
        moved = path.noise.uniforms[2] < acceptance
        draw = select(moved, Draw.at(path.front, path.energy), path.origin)
        return Choice(draw, moved, acceptance, hit_max_steps=jnp.zeros_like(moved))


def hmc(
    logdensity: LogDensity,
    step_size: ArrayLike = 0.1,
    num_steps: ArrayLike = 10,
    *,
    metric: Metric | None = None,
    jitter: ArrayLike = 0.0,
    fine_share: ArrayLike = 0.0,
    split: bool = False,
) -> HMC:
    """Leapfrog HMC (Neal 2011). Preserves `logdensity` and costs `num_steps` gradients a draw.

    Args:
        logdensity: A differentiable function of any pytree of floats.
        step_size: The integrator's step, in units of the metric.
        num_steps: The mean number of steps in a path.
        metric: From `bj.metrics`; the identity by default.
        jitter: The number of steps is uniform within this fraction of `num_steps`.
        fine_share: The share of transitions that cover the path in 2, 4 or 8 times the steps.
        split: Integrate as `split_hmc` does.
    """
    return HMC(
        **hamiltonian_fields(logdensity, step_size, metric, split, fine_share),
        num_steps=in_range("num_steps", num_steps, 1, 2**30, "a number of at least 1"),
        jitter=in_range("jitter", jitter, 0, 1, "a fraction between 0 and 1"),
    )


def split_hmc(
    logdensity: LogDensity,
    step_size: ArrayLike = math.pi / 2,
    num_steps: ArrayLike = 1,
    *,
    metric: Metric | None = None,
    jitter: ArrayLike = 0.0,
    fine_share: ArrayLike = 0.0,
) -> HMC:
    """HMC that integrates the metric's Gaussian exactly (Shahbaba, Lan, Johnson and Neal 2014).

    Preserves `logdensity` whatever the metric. `step_size` is an angle: where the metric matches
    a Gaussian posterior, every path is accepted, and a total of π/2 gives an independent draw.
    The other arguments are those of `hmc`.
    """
    return hmc(
        logdensity,
        step_size,
        num_steps,
        metric=metric,
        jitter=jitter,
        fine_share=fine_share,
        split=True,
    )
