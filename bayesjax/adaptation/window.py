"""What warm-up learns from: a stretch of every chain."""

from typing import NamedTuple

import jax

from bayesjax.arrays import Array, namespace
from bayesjax.kernels.base import Info


class Window(NamedTuple):
    """Consecutive states, flattened. Every leaf starts with the axes (chain, draw)."""

    position: Array
    gradient: Array
    log_density: Array
    step_size: Array
    info: Info

    @property
    def length(self) -> int:
        return self.log_density.shape[1]

    def then(self, later: "Window") -> "Window":
        xp = namespace(self.log_density)
        return jax.tree.map(lambda a, b: xp.concat([a, b], axis=1), self, later)

    def of_chains(self, chains: Array) -> "Window":
        return jax.tree.map(lambda leaf: leaf[chains], self)

    def last(self, length: int) -> "Window":
        return jax.tree.map(lambda leaf: leaf[:, -length:], self)
