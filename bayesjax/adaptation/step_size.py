"""The step size: a quick reflex within a window, and an estimate between windows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from bayesjax.adaptation.window import Window
from bayesjax.arguments import in_range
from bayesjax.arrays import Array, namespace
from bayesjax.kernels.base import State
from bayesjax.kernels.hamiltonian import Hamiltonian
from bayesjax.kernels.noise import Noise

TARGET_ACCEPTANCE = 0.82
# Errors that are small on average but sometimes large cost retries, or make chains stick. So each
# of these counts as several more rejections.
_POOR_ACCEPTANCE, _REJECTIONS_PER_POOR, _REJECTIONS_PER_DIVERGENCE = 0.25, 2, 10
# A wall is no error of integration. It counts only when the first step meets it, and lightly.
_REJECTIONS_PER_WALL = 0.4
_MAX_GROWTH, _MAX_SHRINK = 2.75, 4.0
# Below this a step is left over from a poor metric, and may grow faster.
_SMALL_KICK = 0.02


class Reflex(NamedTuple):
    """After each transition a chain's log step moves by `rate · (acceptance - target)`."""

    rate: Array
    target: Array
    ceiling: Array

    @classmethod
    def frozen(cls) -> "Reflex":
        return cls(0.0, 0.0, math.inf)

    @classmethod
    def searching(cls) -> "Reflex":
        """Finds a workable step from one that is wrong by orders of magnitude."""
        return cls(rate=2.0, target=0.75, ceiling=4.0)

    @classmethod
    def guarding(cls, step_size: Array) -> "Reflex":
        """Stays at `step_size`, except to free a chain that keeps being rejected."""
        return cls(rate=1.0, target=0.5, ceiling=step_size)

    def respond(self, step_size: jax.Array, acceptance: jax.Array) -> jax.Array:
        moved = step_size * jnp.exp(self.rate * (acceptance - self.target))
        floor = math.sqrt(jnp.finfo(step_size.dtype).tiny)
        return jnp.clip(moved, floor, self.ceiling).astype(step_size.dtype)


def adaptive_step(
    kernel: Hamiltonian, reflex: Reflex, state: State, step_size: jax.Array, noise: Noise
) -> tuple[State, jax.Array]:
    """One transition at `step_size`, and the step size for the next."""
    state = kernel.replace(step_size=step_size).step(state, noise)
    return state, reflex.respond(step_size, state.info.acceptance)


def estimate_step_size(
    window: Window, split: Array, target_acceptance: float, relief: Array = 1.0
) -> Array:
    """The step at which `window` would have met the target, had its errors been `relief` less.

    The energy error grows as the square of the integrator's kick on a Gaussian and faster
    elsewhere, so the extrapolation takes a power of 2.5, and does not go far.
    """
    xp = namespace(window.step_size)
    info, power = window.info, 2.5
    at_wall = 1 - _REJECTIONS_PER_WALL * (info.num_steps == 1).astype(info.acceptance.dtype)
    acceptance = xp.where(info.out_of_support, at_wall, info.acceptance)
    error = -xp.log(xp.mean(acceptance) + 1e-6)
    error += _REJECTIONS_PER_POOR * xp.mean(acceptance < _POOR_ACCEPTANCE, dtype=error.dtype)
    error += _REJECTIONS_PER_DIVERGENCE * xp.mean(info.diverging, dtype=error.dtype)
    change = (-math.log(target_acceptance) / xp.maximum(error, 1e-6)) ** (1 / power)
    kicks = xp.where(split, xp.tan(window.step_size / 2), window.step_size / 2)
    largest = xp.max(kicks)
    kick = largest * xp.mean((kicks / largest) ** power) ** (1 / power)
    kick *= xp.clip(
        change, 1 / _MAX_SHRINK, xp.maximum(_MAX_GROWTH, _SMALL_KICK / kick)
    ) * relief ** (1 / power)
    return 2 * xp.where(split, xp.atan(kick), kick)


def check_target(target_acceptance: float) -> None:
    in_range("target_acceptance", target_acceptance, 0.05, 0.9999, "between 0.05 and 0.9999")
