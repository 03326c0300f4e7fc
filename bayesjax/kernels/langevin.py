"""The Metropolis-adjusted Langevin algorithm, which is one leapfrog step and an accept step."""

import jax.numpy as jnp
from jax.typing import ArrayLike

from bayesjax.kernels.accept import acceptance_probability, select
from bayesjax.kernels.arguments import hamiltonian_fields
from bayesjax.kernels.base import LogDensity, State, pytree_dataclass
from bayesjax.kernels.hamiltonian import Choice, Draw, Hamiltonian, Path
from bayesjax.kernels.metrics import Metric
from bayesjax.kernels.noise import Noise


@pytree_dataclass
class MALA(Hamiltonian):
    """The change in kinetic energy over the step is the Hastings correction."""

    def step(self, state: State, noise: Noise) -> State:
        return self.finish(state, self.advance(state, self.open_leg(self.begin(state, noise))))

    def open_rule(self, path: Path) -> None:
        return None

    def apply_rule(self, path: Path) -> Path:
        return path._replace(paused=jnp.bool_(True))

    def choose(self, path: Path) -> Choice:
        acceptance = acceptance_probability(path.origin.energy - path.energy)
        moved = path.noise.uniforms[1] < acceptance
        draw = select(moved, Draw.at(path.front, path.energy), path.origin)
        end = path.front.log_density, path.energy
        return Choice(draw, moved, acceptance, *end, jnp.zeros_like(moved))


def mala(
    logdensity: LogDensity, step_size: ArrayLike = 0.1, *, metric: Metric | None = None
) -> MALA:
    """MALA (Roberts and Tweedie 1996). Preserves `logdensity` and costs one gradient a draw.

    It proposes `x + step_size**2 / 2 * gradient + step_size * z` for standard normal z, in the
    units of `metric`.
    """
    return MALA(**hamiltonian_fields(logdensity, step_size, metric, split=False))
