"""The blocks of a Gibbs sweep that draw with the user's conditional or move with a kernel."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.arguments import function
from bayesjax.kernels.base import Kernel, LogDensity, State, float_width, pytree_dataclass, static
from bayesjax.kernels.metropolis import conform
from bayesjax.kernels.places import Place


class Outcome(NamedTuple):
    """Where a block leaves the chain."""

    position: PyTree
    log_density: Array = None
    """Of the joint, if the block `uses_joint`."""
    info: Any = None
    legs: Any = None


@pytree_dataclass
class Block(abc.ABC):
    """An update of part of the position that preserves its distribution given the rest."""

    place: Place = static()
    name: str = static()

    @property
    def uses_joint(self) -> bool:
        """Whether it evaluates the sweep's density, and so knows it at the point it leaves."""
        return False

    @property
    def follows_joint(self) -> bool:
        """Whether it stays exact when the sweep's density is replaced."""
        return self.uses_joint

    @property
    def is_discrete(self) -> bool:
        return False

    def blank_info(self, joint: LogDensity, position: PyTree) -> Any:
        """Its `info` before any update, or None if it reports nothing."""
        return None

    @abc.abstractmethod
    def noise(self, position: PyTree, key: jax.Array) -> PyTree:
        """All the randomness of one update. Only the shapes of `position` matter."""

    @abc.abstractmethod
    def update(self, joint: LogDensity, position: PyTree, known: Array, noise: PyTree) -> Outcome:
        """`known` is `joint(position)`, or None where an earlier block has left that stale."""


def block_fields(where: Any, name: str | None) -> tuple[Place, str]:
    place = Place.of(where)
    return place, place.name if name is None else str(name)


@pytree_dataclass
class GivenRest:
    """A density of the whole position, as a function of one block."""

    logdensity: LogDensity
    position: PyTree
    place: Place = static()

    def __call__(self, value: PyTree) -> jax.Array:
        value = conform("A block's kernel", value, self.place.get(self.position))
        return self.logdensity(self.place.put(self.position, value))


@pytree_dataclass
class Conditional(Block):
    draw: Callable[[Any, PyTree], PyTree]
    draw_noise: Callable[[jax.Array], PyTree] | None

    def noise(self, position: PyTree, key: jax.Array) -> PyTree:
        return key if self.draw_noise is None else self.draw_noise(key)

    def update(self, joint: LogDensity, position: PyTree, known: Array, noise: PyTree) -> Outcome:
        source = f"The conditional of {self.name!r}"
        value = conform(source, self.draw(noise, position), self.place.get(position))
        return Outcome(self.place.put(position, value))


@pytree_dataclass
class KernelBlock(Block):
    kernel: Kernel
    """Without a density, which each update supplies."""
    logdensity: LogDensity | None

    @property
    def uses_joint(self) -> bool:
        return self.logdensity is None

    @property
    def is_discrete(self) -> bool:
        return self.kernel.is_discrete

    def blank_info(self, joint: LogDensity, position: PyTree) -> Any:
        kernel = self._given_rest(joint, position)
        shapes = jax.eval_shape(lambda: kernel.init(self.place.get(position)).info)
        return jax.tree.map(jnp.zeros_like, shapes)

    def noise(self, position: PyTree, key: jax.Array) -> PyTree:
        value = self.place.get(position)
        state = State(value, jnp.zeros((), float_width(value)), None, None)
        return self.kernel.noise(state, key)

    def update(self, joint: LogDensity, position: PyTree, known: Array, noise: PyTree) -> Outcome:
        kernel, value = self._given_rest(joint, position), self.place.get(position)
        if known is None or not self.uses_joint:
            state = kernel.init(value)
        else:
            state = kernel.resume(value, known.astype(float_width(value)))
        state, legs = kernel.move(state, noise)
        position = self.place.put(position, state.position)
        log_density = kernel.refresh(state).log_density.astype(float_width(position))
        return Outcome(position, log_density if self.uses_joint else None, state.info, legs)

    def _given_rest(self, joint: LogDensity, position: PyTree) -> Kernel:
        density = joint if self.logdensity is None else self.logdensity
        return self.kernel.replace(logdensity=GivenRest(density, position, self.place))


def conditional(
    where: Any,
    draw: Callable[[Any, PyTree], PyTree],
    *,
    noise: Callable[[jax.Array], PyTree] | None = None,
    name: str | None = None,
) -> Conditional:
    """A Gibbs block drawn from its exact full conditional. It evaluates no density.

    Args:
        where: A name or several names of a dict position. For an array, an index, a slice, a
            list of indices or a boolean mask.
        draw: `draw(key, position)` returns the block's new value given the whole position: for
            several names, as a dict.
        noise: `noise(key)` makes the random numbers that do not depend on the position, and
            `draw` then gets those in place of a key. Drivers make them many sweeps at a time.
        name: What statistics call the block.
    """
    draw = function("draw", draw, "a key and the position")
    draw_noise = None if noise is None else function("noise", noise, "a key")
    return Conditional(*block_fields(where, name), draw, draw_noise)


def _no_density(_: PyTree) -> jax.Array:
    raise ModelError("A block's kernel has no density until bj.kernels.gibbs gives it one.")


def block(
    where: Any,
    kernel: Kernel | Callable[..., Kernel],
    *,
    logdensity: LogDensity | None = None,
    name: str | None = None,
    **options: Any,
) -> KernelBlock:
    """A Gibbs block moved by any kernel, which sees the block's value as its position.

    Args:
        where: As for `conditional`, and so is `name`.
        kernel: A constructor such as `bj.kernels.nuts`, which is called with `options`. Or a
            kernel, whose own density is ignored.
        logdensity: A function of the whole position that holds every term in which the block
            appears. It can be much cheaper than the joint density, which is the default.
    """
    built = kernel
    if callable(kernel) and not isinstance(kernel, Kernel):
        built, options = kernel(_no_density, **options), {}
    if not isinstance(built, Kernel) or options:
        raise ModelError(
            f"kernel is a {type(built).__name__}, with the options {list(options)}. Give a kernel "
            "alone, or a constructor such as bj.kernels.nuts and its options."
        )
    built.require_nestable()
    own = None if logdensity is None else function("logdensity", logdensity)
    return KernelBlock(*block_fields(where, name), built.replace(logdensity=None), own)
