"""Markov chains on the states 0 to n - 1."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.errors import ModelError
from bayesjax.numerics.calls import alike, evaluate, with_sizes
from bayesjax.numerics.inputs import as_floats, as_law, require, require_room, require_shape
from bayesjax.numerics.small import scan, times


@jax.tree_util.register_pytree_node_class
class MarkovChain:
    """A finite chain. Row i of `transition` is the law of the state after i.

    A `start` is one state, or a law over the states.
    """

    def __init__(self, transition: Any) -> None:
        self.transition = as_law("transition", transition)
        size = self.transition.shape[-1]
        require_shape("transition", self.transition, [(size, size)], "one row and column a state")

    def evolve(self, start: Any, num_steps: int) -> Array:
        """The laws at times 0 to `num_steps`: (time, state)."""
        num_steps = whole_number("num_steps", num_steps, 0)
        require_room("The laws", num_steps * len(self.transition), "Use .after() for the last")
        return evaluate(with_sizes(_evolve, num_steps), self._law(start), self.transition)

    def after(self, start: Any, num_steps: int) -> Array:
        """The law at time `num_steps`, by repeated squaring."""
        law, power = alike(self._law(start), self.transition)
        for digit in reversed(f"{whole_number('num_steps', num_steps, 0):b}"):
            law = law @ power if digit == "1" else law
            power = power @ power
            power = power / power.sum(1, keepdims=True)  # squaring doubles the rounding error
        return law

    def simulate(
        self, start: Any, num_steps: int, *, key: Any = 0, num_chains: int | None = None
    ) -> Array:
        """The states at times 0 to `num_steps`: (chain, time), or (time,) for one chain."""
        count = 1 if num_chains is None else whole_number("num_chains", num_chains, 1)
        shape = whole_number("num_steps", num_steps, 0) + 1, count
        require_room("The paths", shape[0] * count, "Lower num_steps or num_chains")
        simulate = with_sizes(_simulate, shape)
        paths = evaluate(simulate, self._law(start), self.transition, as_key(key))
        return paths[0] if num_chains is None else paths

    def stationary(self) -> Array:
        """The one law that a step leaves unchanged. Differentiable.

        With known values it is found without subtraction, so small probabilities keep their digits.
        """
        if not isinstance(self.transition, np.ndarray):
            generator = jnp.eye(len(self.transition), dtype=self.transition.dtype) - self.transition
            law = jnp.linalg.solve(generator.T + 1, jnp.ones_like(generator[0]))
            return jnp.where(law < 0, 0, law)
        if len(self.closed_classes) > 1:
            first, second = (states[0] for states in self.closed_classes[:2])
            raise ModelError(
                f"The chain has {len(self.closed_classes)} closed classes (states {first} and "
                f"{second} never reach each other), so no single stationary law. Restrict it to "
                "one of .closed_classes, or use .after()."
            )
        (states,) = self.closed_classes
        law = np.zeros(len(self.transition))
        law[states] = _reduce_states(self.transition[np.ix_(states, states)])
        return law

    def has_detailed_balance(self, law: Any = None) -> Any:
        """Whether every flow equals its reverse under `law`, by default the stationary one."""
        law, transition = alike(
            self._law(self.stationary() if law is None else law), self.transition
        )
        flow = law[:, None] * transition
        width = np.finfo(flow.dtype)
        return (abs(flow - flow.T) <= width.eps**0.6 * flow + width.tiny).all()

    @cached_property
    def closed_classes(self) -> list[np.ndarray]:
        """The sets of states that reach each other and are never left."""
        if self._moves.all():
            return [np.arange(len(self.transition))]
        from scipy.sparse.csgraph import connected_components

        count, labels = connected_components(self._moves, connection="strong")
        origins, ends = (labels[states] for states in np.nonzero(self._moves))
        closed = np.setdiff1d(np.arange(count), origins[origins != ends])
        return sorted((np.flatnonzero(labels == label) for label in closed), key=min)

    @property
    def is_irreducible(self) -> bool:
        return len(self.closed_classes[0]) == len(self.transition)

    @cached_property
    def period(self) -> int:
        """The length of the cycle that the laws settle into: the closed classes' common period."""
        from scipy.sparse.csgraph import shortest_path

        periods = []
        for states in self.closed_classes:
            moves = self._moves[np.ix_(states, states)]
            depths = shortest_path(moves, unweighted=True, indices=0).astype(int)
            origins, ends = np.nonzero(moves)
            periods.append(np.gcd.reduce(depths[origins] + 1 - depths[ends]))
        return int(np.lcm.reduce(periods))

    @property
    def is_ergodic(self) -> bool:
        """Irreducible and aperiodic, so that every start tends to the stationary law."""
        return self.is_irreducible and self.period == 1

    def eigenvalues(self) -> Array:
        """By falling modulus, from 1. The second sets how fast the start is forgotten."""
        xp = namespace(self.transition)
        values = xp.linalg.eigvals(self.transition)
        return values[xp.argsort(abs(values - 1) * 1e-6 - abs(values))]

    def tree_flatten(self) -> tuple[tuple[Array], None]:
        return (self.transition,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[Array]) -> "MarkovChain":
        chain = object.__new__(cls)
        (chain.transition,) = leaves
        return chain

    @property
    def _moves(self) -> np.ndarray:
        if is_traced(self.transition):
            raise ModelError("Classes and periods need known values. Find them outside jit.")
        return np.asarray(self.transition) > 0

    def _law(self, start: Any) -> Array:
        size = len(self.transition)
        state = as_floats("start", start)
        if state.ndim:
            return as_law("start", state, shape=(size,))
        law = state == np.arange(size)
        if isinstance(law, np.ndarray):
            require("start", state, law.any(), f"it must be a state from 0 to {size - 1}, or a law")
        return law * 1.0


def _reduce_states(transition: np.ndarray) -> np.ndarray:
    """The stationary law of an irreducible chain, by Grassmann, Taksar and Heyman's elimination."""
    work, size = transition.copy(), len(transition)
    for state in range(size - 1, 0, -1):
        gone = slice(state + 1, size)
        work[state, :state] += work[state, gone] @ work[gone, :state]
        work[:state, state] += work[:state, gone] @ work[gone, state]
        work[:state, state] /= work[state, :state].sum()
    law = np.ones(size)
    for state in range(1, size):
        law[state] = law[:state] @ work[:state, state]
        law[: state + 1] /= 1 + law[state]
    return law / law.sum()


def _evolve(num_steps: int, law: jax.Array, transition: jax.Array) -> jax.Array:
    return lax.scan(lambda law, _: (times(law, transition), law), law, length=num_steps + 1)[1]


def _simulate(
    shape: tuple[int, int], law: jax.Array, transition: jax.Array, key: jax.Array
) -> jax.Array:
    # The start is drawn as a move out of one more state.
    rows = jnp.concatenate([transition, law[None]])
    # A parallel sum need not rise evenly, and a state of probability 0 must never be picked.
    totals = lax.cummax(jnp.where(rows > 0, jnp.cumsum(rows, axis=1), 0), axis=1)

    def step(states: jax.Array, uniform: jax.Array) -> tuple[jax.Array, jax.Array]:
        own = totals[states]
        following = jnp.sum(own <= uniform[:, None] * own[:, -1:], axis=1, dtype=states.dtype)
        return following, following

    uniforms = jax.random.uniform(key, shape, law.dtype)
    return scan(step, jnp.full(shape[1], len(law), int), uniforms)[1].T
