"""Pure Markov kernels, `(state, key) -> state`, over any pytree."""

from bayesjax.kernels.base import Info, Kernel, State
from bayesjax.kernels.hmc import hmc, split_hmc
from bayesjax.kernels.nuts import nuts

__all__ = ["Info", "Kernel", "State", "hmc", "nuts", "split_hmc"]
