"""Pure Markov kernels, `(state, key) -> state`, over any pytree."""

from bayesjax.kernels.base import Info, Kernel, State, pytree_dataclass
from bayesjax.kernels.blocks import block, conditional
from bayesjax.kernels.finite import enumeration
from bayesjax.kernels.hmc import hmc, split_hmc
from bayesjax.kernels.ladder import tempering
from bayesjax.kernels.langevin import mala
from bayesjax.kernels.metropolis import independence, metropolis_hastings
from bayesjax.kernels.nuts import nuts
from bayesjax.kernels.slicing import elliptical_slice
from bayesjax.kernels.slicing import slice_sampler as slice
from bayesjax.kernels.sweep import gibbs
from bayesjax.kernels.walks import integer_walk, random_walk

__all__ = [
    "Info",
    "Kernel",
    "State",
    "block",
    "conditional",
    "elliptical_slice",
    "enumeration",
    "gibbs",
    "hmc",
    "independence",
    "integer_walk",
    "mala",
    "metropolis_hastings",
    "nuts",
    "pytree_dataclass",
    "random_walk",
    "slice",
    "split_hmc",
    "tempering",
]
