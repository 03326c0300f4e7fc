"""The Gibbs combinator: one transition updates every block given the rest."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arrays import Array, PyTree
from bayesjax.errors import ModelError
from bayesjax.kernels.arguments import function
from bayesjax.kernels.base import (
    Kernel,
    LogDensity,
    State,
    as_arrays,
    evaluate,
    float_width,
    pytree_dataclass,
    static,
)
from bayesjax.kernels.blocks import Block, Outcome
from bayesjax.kernels.places import all_members


class SweepInfo(NamedTuple):
    """What happened in one sweep."""

    acceptance: Array
    """The mean over the blocks, where an exact draw counts 1."""
    moved: Array
    blocks: dict[str, Any]
    """Each block's own `info`, by name. A `conditional` has none."""


class SweepNoise(NamedTuple):
    blocks: tuple[PyTree, ...]
    order: Array


@pytree_dataclass
class Gibbs(Kernel):
    """Hands the joint log density from block to block, and evaluates it only where it is stale."""

    blocks: tuple[Block, ...]
    is_shuffled: bool = static()

    @property
    def is_discrete(self) -> bool:
        return any(block.is_discrete for block in self.blocks)

    @property
    def is_lazy(self) -> bool:
        if self.is_shuffled:
            return not any(block.uses_joint for block in self.blocks)
        return not self.blocks[-1].uses_joint

    def init(self, position: PyTree) -> State:
        position = as_arrays(position, keep_integers=True)
        covered = {member for block in self.blocks for member in block.place.members(position)}
        if missed := [member for member in all_members(position) if member not in covered]:
            raise ModelError(
                f"No block updates {', '.join(map(repr, missed[:5]))} of the position. Add a "
                "block, or take what is fixed out of the position."
            )
        return self.resume(position, self._joint(position))

    def resume(self, position: PyTree, log_density: jax.Array) -> State:
        infos = {block.name: block.blank_info(self.logdensity, position) for block in self.blocks}
        infos = {name: info for name, info in infos.items() if info is not None}
        info = SweepInfo(np.zeros((), log_density.dtype), np.False_, infos)
        return State(position, log_density, None, info)

    def noise(self, state: State, key: jax.Array) -> SweepNoise:
        count = len(self.blocks)
        noises = [b.noise(state.position, streams.fold(key, i)) for i, b in enumerate(self.blocks)]
        if not self.is_shuffled:
            return SweepNoise(tuple(noises), None)
        # Ranking by comparisons, since a sort would keep XLA from making one native loop.
        scores = streams.uniform(key, count, (count,), np.float32)
        is_before = (scores < scores[:, None]) | (
            (scores == scores[:, None]) & np.tri(count, k=-1, dtype=bool)
        )
        return SweepNoise(tuple(noises), is_before.sum(axis=1))

    def step(self, state: State, noise: SweepNoise) -> State:
        return self.refresh(self._sweep(state, state.log_density, noise)[0])

    def move(self, state: State, noise: SweepNoise) -> tuple[State, tuple[PyTree, ...]]:
        return self._sweep(state, None if self.is_lazy else state.log_density, noise)

    def refresh(self, state: State) -> State:
        return state._replace(log_density=self._joint(state.position)) if self.is_lazy else state

    def require_nestable(self) -> None:
        if tied := [block.name for block in self.blocks if not block.follows_joint]:
            raise ModelError(
                f"The Gibbs block {tied[0]!r} has its own conditional or terms, which hold for one "
                "density only, so the sweep cannot be retargeted, tempered or nested. Use "
                "bj.kernels.block or bj.kernels.enumeration on the joint density there."
            )

    def _joint(self, position: PyTree) -> jax.Array:
        if self.logdensity is None:
            return jnp.zeros((), float_width(position))
        return evaluate(self.logdensity, position)

    def _sweep(
        self, state: State, known: Array, noise: SweepNoise
    ) -> tuple[State, tuple[Any, ...]]:
        in_turn = self._in_random_order if self.is_shuffled else self._in_fixed_order
        position, known, reports = in_turn(state.position, known, noise)
        infos = {
            block.name: info
            for block, (info, _) in zip(self.blocks, reports, strict=True)
            if info is not None
        }
        dtype, num_silent = state.log_density.dtype, len(self.blocks) - len(infos)
        total = sum(info.acceptance for info in infos.values()) + num_silent
        moved = np.True_ if num_silent else jnp.any(jnp.array([i.moved for i in infos.values()]))
        info = SweepInfo(jnp.asarray(total / len(self.blocks), dtype), moved, infos)
        state = State(position, state.log_density if known is None else known, None, info)
        return state, tuple(legs for _, legs in reports)

    def _in_fixed_order(self, position: PyTree, known: Array, noise: SweepNoise) -> Any:
        reports = []
        for block, its_noise in zip(self.blocks, noise.blocks, strict=True):
            position, known, *report = block.update(self.logdensity, position, known, its_noise)
            reports.append(report)
        return position, known, reports

    def _in_random_order(self, position: PyTree, known: Array, noise: SweepNoise) -> Any:
        known = None if self.is_lazy else known

        def update(index: int, position: PyTree, known: Array) -> Outcome:
            return self.blocks[index].update(self.logdensity, position, known, noise.blocks[index])

        def visit(index: int, carry: Any) -> Any:
            position, known, reports = carry
            position, known, *report = update(index, position, known)
            if known is None and not self.is_lazy:
                known = self._joint(position)
            return position, known, [*reports[:index], tuple(report), *reports[index + 1 :]]

        indices = range(len(self.blocks))
        shapes = jax.eval_shape(lambda: [update(i, position, known)[2:] for i in indices])
        visits = [functools.partial(visit, index) for index in indices]
        start = position, known, jax.tree.map(jnp.zeros_like, shapes)
        return lax.scan(lambda carry, i: (lax.switch(i, visits, carry), None), start, noise.order)[
            0
        ]


def gibbs(logdensity: LogDensity | None, blocks: Sequence[Block], *, order: str = "fixed") -> Gibbs:
    """Gibbs sampling (Geman and Geman 1984), with any kernel for the blocks that need one.

    Args:
        logdensity: The joint density, of a dict, sequence or array. If no block needs it, it may
            be None, and states then have a `log_density` of zero.
        blocks: From `conditional`, `enumeration` and `block`. Together they cover the position,
            and they may overlap.
        order: "fixed", or "random" for a fresh permutation in each sweep. Under `vmap`, a random
            order computes every block at every turn.
    """
    if not (isinstance(order, str) and order in ("fixed", "random")):
        raise ModelError(f"order is {order!r}; choose 'fixed' or 'random'.")
    if not (isinstance(blocks, Sequence) and blocks and all(isinstance(b, Block) for b in blocks)):
        raise ModelError(
            f"blocks is {blocks!r}; give a list of what bj.kernels.conditional, "
            "bj.kernels.enumeration and bj.kernels.block return."
        )
    names = [block.name for block in blocks]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ModelError(f"Two blocks are called {repeated[0]!r}. Give one of them a name=.")
    if logdensity is not None or any(block.uses_joint for block in blocks):
        logdensity = function("logdensity", logdensity)
    return Gibbs(logdensity, tuple(blocks), order == "random")  # type: ignore[arg-type]
