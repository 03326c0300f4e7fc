"""What every kernel is: a pytree that maps `(state, key)` to a state."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar, dataclass_transform

import jax

from bayesjax.arguments import as_key
from bayesjax.arrays import Array, PyTree

LogDensity = Callable[[PyTree], jax.Array]
T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def pytree_dataclass(cls: type[T]) -> type[T]:
    """A frozen dataclass whose fields are pytree children, unless marked `static`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def as_pytree(logdensity: LogDensity) -> LogDensity:
    """Lets a plain function ride in a kernel; one that is already a pytree keeps its leaves."""
    is_plain = jax.tree_util.treedef_is_leaf(jax.tree.structure(logdensity))
    return jax.tree_util.Partial(logdensity) if is_plain else logdensity


class Info(NamedTuple):
    """What happened in one transition."""

    acceptance: Array
    """Acceptance probability; for NUTS, its mean over the tree."""
    moved: Array
    energy: Array
    """The Hamiltonian at the point chosen."""
    num_steps: Array
    """Gradients computed."""
    diverging: Array
    """The energy error passed 1000."""
    out_of_support: Array
    """The path met a log density that is not finite."""
    hit_pole: Array
    """That log density was +inf."""
    nan_gradient: Array
    """The path met a NaN gradient where the log density is ordinary."""
    hit_max_steps: Array
    """The tree reached its depth cap before it turned."""


class State(NamedTuple):
    """One chain's position, what is cached there, and the transition that led to it."""

    position: PyTree
    log_density: jax.Array
    gradient: PyTree
    info: Info


@pytree_dataclass
class Kernel(abc.ABC):
    """A Markov transition that leaves `logdensity` invariant.

    Randomness stands apart from the step, so that a driver can draw it in blocks. Tuning values
    are array leaves, so changing them compiles nothing.
    """

    logdensity: LogDensity

    @abc.abstractmethod
    def init(self, position: PyTree) -> State:
        """The state of one chain at `position`. Use `jax.vmap(kernel.init)` for several."""

    @abc.abstractmethod
    def noise(self, state: State, key: jax.Array) -> PyTree:
        """All the randomness of one transition. Only the shapes of `state` matter."""

    @abc.abstractmethod
    def step(self, state: State, noise: PyTree) -> State:
        """One transition, as a deterministic function of its noise."""

    def __call__(self, state: State, key: int | jax.Array) -> State:
        return self.step(state, self.noise(state, as_key(key)))

    def replace(self, **changes: Any) -> Self:
        """A copy with some tuning values changed."""
        return dataclasses.replace(self, **changes)

    def retarget(self, logdensity: LogDensity, state: State) -> tuple[Self, State]:
        """The same kernel on another density, and `state` with its caches refreshed."""
        kernel = self.replace(logdensity=as_pytree(logdensity))
        return kernel, kernel.init(state.position)._replace(info=state.info)
