"""Pure Markov kernels, `(state, key) -> state`, over any pytree."""

from bayesjax.kernels.base import Info, Kernel, State
from bayesjax.kernels.hmc import hmc, split_hmc
from bayesjax.kernels.metropolis import independence, metropolis_hastings
from bayesjax.kernels.nuts import nuts
from bayesjax.kernels.walks import integer_walk, random_walk

__all__ = [
    "Info",
    "Kernel",
    "State",
    "hmc",
    "independence",
    "integer_walk",
    "metropolis_hastings",
    "nuts",
    "random_walk",
    "split_hmc",
]
