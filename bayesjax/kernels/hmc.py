"""Hamiltonian Monte Carlo: a path whose length is set before it starts.

A path whose energy error is too large can be tried again with half the step, as in WALNUTS
(Bou-Rabee, Carpenter, Kleppe and Liu 2025). Its end is a valid proposal only if the way back
would settle on the same step. So each coarser step is then run in reverse, and must fail too.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from bayesjax.arguments import in_range
from bayesjax.arrays import Array
from bayesjax.kernels.accept import acceptance_probability, select
from bayesjax.kernels.arguments import hamiltonian_fields
from bayesjax.kernels.base import LogDensity, pytree_dataclass
from bayesjax.kernels.hamiltonian import Choice, Draw, Hamiltonian, Path, is_broken
from bayesjax.kernels.integrator import Point
from bayesjax.kernels.metrics import Metric

# Smaller tolerances retry paths that would have been accepted; larger ones let chains stick.
ENERGY_TOLERANCE = 1.3


class Attempts(NamedTuple):
    start: Point
    """The origin, until there is a proposal. Then that, facing back."""
    start_energy: Array
    has_proposal: Array
    halvings: Array
    last_step: Array
    """The count of gradients at which the current attempt ends."""
    acceptance: Array


@pytree_dataclass
class HMC(Hamiltonian):
    """Takes `num_steps · (1 ± jitter)` steps, rounded, and accepts or rejects the last point."""

    num_steps: Array
    jitter: Array
    max_halvings: Array
    sure_gain: Array = math.inf
    """A rise in log density that is accepted whatever its energy error. Only infinity is exact."""

    def open_rule(self, path: Path) -> Attempts:
        zero = np.int32(0)
        return Attempts(path.front, path.energy, np.False_, zero, zero, jnp.zeros_like(path.energy))

    def open_leg(self, path: Path) -> Path:
        attempts = path.rule
        spread = self.jitter * (2 * path.noise.uniforms[0] - 1)
        num_steps = (self.num_steps * (1 + spread) + 0.5).astype(np.int32)
        return path._replace(
            front=attempts.start,
            stride=self.stride(path.energy.dtype, divisor=1 << attempts.halvings),
            rule=attempts._replace(last_step=path.num_steps + (num_steps << attempts.halvings)),
        )

    def apply_rule(self, path: Path) -> Path:
        broken = is_broken(path.energy, path.rule.start_energy)
        return path._replace(paused=broken | (path.num_steps >= path.rule.last_step))

    def close_leg(self, path: Path) -> Path:
        start, start_energy, was_checking, halvings, last_step, acceptance = path.rule
        log_ratio = start_energy - path.energy
        climbed = path.front.log_density - start.log_density > self.sure_gain
        log_ratio = jnp.where(climbed & jnp.isfinite(log_ratio), 0, log_ratio)
        # An invalid point is a wall, which a smaller step would only meet again.
        too_coarse = jnp.isfinite(log_ratio) & (lax.abs(log_ratio) > ENERGY_TOLERANCE)
        too_coarse &= halvings < self.max_halvings
        proposes = ~was_checking & ~too_coarse
        checked = jnp.where(too_coarse, acceptance, 0)
        acceptance = jnp.where(proposes, acceptance_probability(log_ratio), checked)
        has_proposal = was_checking | proposes
        start, start_energy = select(
            proposes, (path.front.reversed(), path.energy), (start, start_energy)
        )
        # There is no need to check a proposal that will be rejected anyway.
        done = has_proposal & ((halvings == 0) | (path.noise.uniforms[1] >= acceptance))
        halvings = jnp.where(has_proposal, halvings - 1, halvings + 1)
        attempts = Attempts(start, start_energy, has_proposal, halvings, last_step, acceptance)
        return path._replace(done=done, rule=attempts)

    def choose(self, path: Path) -> Choice:
        attempts = path.rule
        moved = path.noise.uniforms[1] < attempts.acceptance
        draw = select(moved, Draw.at(attempts.start, attempts.start_energy), path.origin)
        proposal = attempts.start.log_density, attempts.start_energy
        return Choice(draw, moved, attempts.acceptance, *proposal, jnp.zeros_like(moved))


def hmc(
    logdensity: LogDensity,
    step_size: ArrayLike = 0.1,
    num_steps: ArrayLike = 10,
    *,
    metric: Metric | None = None,
    jitter: ArrayLike = 0.0,
    max_halvings: ArrayLike = 0,
    split: bool = False,
) -> HMC:
    """Leapfrog HMC (Neal 2011). Preserves `logdensity` and costs `num_steps` gradients a draw.

    Args:
        logdensity: A differentiable function of any pytree of floats.
        step_size: The integrator's step, in units of the metric.
        num_steps: The mean number of steps in a path.
        metric: From `bj.metrics`; the identity by default.
        jitter: The number of steps is uniform within this fraction of `num_steps`.
        max_halvings: How often a path with a large energy error is tried again with half the
            step. Each try doubles the cost, and under `vmap` all chains wait for it.
        split: Integrate as `split_hmc` does.
    """
    return HMC(
        **hamiltonian_fields(logdensity, step_size, metric, split),
        num_steps=in_range("num_steps", num_steps, 1, 2**18, "a number from 1 to 262,144"),
        jitter=in_range("jitter", jitter, 0, 1, "a fraction between 0 and 1"),
        max_halvings=in_range("max_halvings", max_halvings, 0, 10, "a number from 0 to 10"),
    )


def split_hmc(
    logdensity: LogDensity,
    step_size: ArrayLike = math.pi / 2,
    num_steps: ArrayLike = 1,
    *,
    metric: Metric | None = None,
    jitter: ArrayLike = 0.0,
    max_halvings: ArrayLike = 0,
) -> HMC:
    """HMC that integrates the metric's Gaussian exactly (Shahbaba, Lan, Johnson and Neal 2014).

    Preserves `logdensity` whatever the metric. `step_size` is an angle: where the metric matches
    a Gaussian posterior, every path is accepted, and a total of π/2 gives an independent draw.
    The other arguments are those of `hmc`.
    """
    options = {"metric": metric, "jitter": jitter, "max_halvings": max_halvings}
    return hmc(logdensity, step_size, num_steps, split=True, **options)  # type: ignore[arg-type]


def with_halvings(kernel: Hamiltonian, max_halvings: ArrayLike) -> Hamiltonian:
    """`kernel` with another limit on retries, if it has any. Warm-up must see the first try."""
    is_hmc = isinstance(kernel, HMC)
    return kernel.replace(max_halvings=1.0 * max_halvings) if is_hmc else kernel
