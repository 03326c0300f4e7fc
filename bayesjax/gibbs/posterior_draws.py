"""The Gibbs block that draws from a full conditional in closed form."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import distributions as dist
from bayesjax.arrays import Array
from bayesjax.distributions.scalar_sets import Constraint
from bayesjax.kernels.base import LogDensity, pytree_dataclass, static
from bayesjax.kernels.blocks import Block, Outcome
from bayesjax.models.jaxprs import needed_equations
from bayesjax.models.lifted import Lifted
from bayesjax.models.observations import draw

# Draws keep this factor away from the ends of the floats, so that their logs lead back to them.
_MARGIN = 2.0**24
# Draws that are made ahead all wait for the unluckiest, so only a few gamma draws gain from it.
_MOST_GAMMAS_AHEAD = 8


@pytree_dataclass
class PosteriorDraw(Block):
    """Where the position only shifts or scales a draw, the standard draw is the block's noise."""

    posterior: Lifted
    constraint: Constraint = static()

    def noise(self, position: jax.Array, key: jax.Array) -> jax.Array:
        law = self.posterior(position)
        standard = self._standard(law)
        return key if standard is None else draw(standard, key, law.shape).astype(position.dtype)

    def update(self, joint: LogDensity, position: Any, known: Array, noise: Any) -> Outcome:
        law = self.posterior(position)
        if self._standard(law) is None:
            value = law.sample(noise)
        elif type(law) is dist.Normal:
            value = law.loc + law.scale * noise
        else:
            value = noise / law.rate if type(law) is dist.Gamma else noise * law.rate
        if self.constraint.low == 0:
            limits = np.finfo(position.dtype)
            value = jnp.clip(value, limits.tiny * _MARGIN, limits.max / _MARGIN)
        free = self.constraint.unconstrain(value).ravel().astype(position.dtype)
        free = jnp.where(jnp.isfinite(free), free, self.place.get(position))
        return Outcome(self.place.put(position, free))

    def _standard(self, law: Any) -> dist.Distribution | None:
        if type(law) is dist.Normal:
            return dist.Normal(0, 1)
        if type(law) not in (dist.Gamma, dist.InverseGamma):
            return None
        jaxpr = self.posterior.program.jaxpr
        concentration = self.posterior.outputs.unflatten(jaxpr.outvars).concentration
        is_fixed = id(jaxpr.invars[-1]) not in needed_equations(jaxpr.eqns, [concentration])[1]
        is_few = math.prod(law.shape) <= _MOST_GAMMAS_AHEAD
        return type(law)(law.concentration, 1.0) if is_fixed and is_few else None
