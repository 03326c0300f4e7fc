"""What every kernel is: a pytree that maps `(state, key)` to a state."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp

from bayesjax.arguments import as_key
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError

LogDensity = Callable[[PyTree], jax.Array]
T = TypeVar("T")


def static(**options: Any) -> Any:
    """A field that is part of a pytree's structure, so that changing it compiles anew."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static, dataclasses.field))
def pytree_dataclass(cls: type[T]) -> type[T]:
    """A frozen dataclass whose fields are pytree children, unless marked `static`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def as_pytree(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets a plain function ride in a kernel; one that is already a pytree keeps its leaves."""
    leaves = jax.tree.leaves(function)
    is_plain = len(leaves) == 1 and leaves[0] is function
    return jax.tree_util.Partial(function) if is_plain else function


def float_width(position: PyTree) -> Any:
    """The float type that a kernel computes in at `position`."""
    return jnp.result_type(float, *jax.tree.leaves(position))


def in_width(tuning: T, dtype: Any) -> T:
    """`tuning` with arrays for leaves, the floats among them in `dtype`."""

    def convert(leaf: Any) -> jax.Array:
        is_float = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype if is_float else None)

    return jax.tree.map(convert, tuning)


def count_coordinates(position: PyTree) -> int:
    return sum(jnp.size(leaf) for leaf in jax.tree.leaves(position))


def as_arrays(position: PyTree, keep_integers: bool = False) -> PyTree:
    """`position` with arrays for leaves, all of one float width unless integers are kept."""
    if not count_coordinates(position):
        raise ModelError(f"The position {position!r} holds no numbers to sample.")
    width = float_width(position)

    def convert(leaf: Any) -> jax.Array:
        is_kept = keep_integers and not jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, jnp.result_type(leaf) if is_kept else width)

    return jax.tree.map(convert, position)


def evaluate(logdensity: Callable[..., Any], position: PyTree, *key: jax.Array) -> jax.Array:
    """`logdensity` at `position`, as a scalar in the position's float width."""
    value = logdensity(position, *key)
    if jnp.shape(value) != ():
        raise ModelError(
            f"The log density returned shape {jnp.shape(value)}, not a scalar. Sum its "
            "terms, and use jax.vmap(kernel.init) for positions with a chain axis."
        )
    return jnp.asarray(value, float_width(position))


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
    """None for a kernel that uses no gradient."""
    info: Any
    """An `Info` for a Hamiltonian kernel. The others report what applies to them."""


def require_one_chain(state: State) -> None:
    if jnp.ndim(state.log_density):
        raise ModelError(
            f"The state holds chains of shape {jnp.shape(state.log_density)}, and a kernel "
            "steps one. Use jax.vmap(kernel), or bj.run."
        )


class Leg(NamedTuple):
    """The two ends of one move under one density, which is what warm-up learns from."""

    start: State
    end: State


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
        require_one_chain(state)
        return self.step(state, self.noise(state, as_key(key)))

    @property
    def is_discrete(self) -> bool:
        """Whether it moves some coordinate among separate values."""
        return False

    @property
    def is_lazy(self) -> bool:
        """Whether `move` leaves the log density stale."""
        return False

    def move(self, state: State, noise: PyTree) -> tuple[State, PyTree]:
        """`step` and its legs, less any work that the next move does not need: see `refresh`."""
        end = self.step(state, noise)
        return end, Leg(state, end)

    def refresh(self, state: State) -> State:
        """Brings up to date what `move` left stale."""
        return state

    def resume(self, position: PyTree, log_density: jax.Array) -> State:
        """`init` where the log density is known. A kernel that needs no more evaluates nothing."""
        return self.init(position)

    def replace(self, **changes: Any) -> Self:
        """A copy with some tuning values changed."""
        return dataclasses.replace(self, **changes)

    def retarget(self, logdensity: LogDensity, state: State) -> tuple[Self, State]:
        """The same kernel on another density, and `state` with its caches refreshed."""
        self.require_nestable()
        kernel = self.replace(logdensity=as_pytree(logdensity))
        return kernel, kernel.init(state.position)._replace(info=state.info)

    def require_nestable(self) -> None:  # noqa: B027
        """Raises unless a combinator may swap the density and start again from a position."""
