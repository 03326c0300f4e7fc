"""Moving all the particles of SMC, in batches spread over the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.models.compiled import compile_once
from bayesjax.models.precision import FLOAT64, computing_in
from bayesjax.models.staging import batch_size, evaluate
from bayesjax.montecarlo import jumps, moves
from bayesjax.montecarlo.bridge import Bridge, Terms
from bayesjax.montecarlo.moves import Moved, Moving, Recipe, Tuning
from bayesjax.montecarlo.tuning import Fitted, Memory, Pace

MAX_MOVES = 30
# Moves stop once every correlation with their start is low enough, or has fallen by less than
# `_STALL` in the last few.
_STALL_MOVES, _STALL = 3, 0.03
_HEALTHY_ACCEPTANCE = 0.15


class Outcome(NamedTuple):
    num_moves: int
    acceptance: float
    correlation: float


class Mover:
    """Each half of the particles moves with a metric fitted to the other half.

    A particle's move then does not depend on where that particle is, which would bias the evidence
    in many dimensions.
    """

    def __init__(
        self,
        bridge: Bridge,
        recipe: Recipe,
        count: int,
        num_moves: int | None,
        rng: np.random.Generator,
        pool: ThreadPoolExecutor | None,
    ) -> None:
        self.recipe, self.num_moves, self.rng = recipe, num_moves, rng
        self._bridge, self._pool = bridge, pool
        self._fitted: list[Fitted] = []
        self._modes: list[jumps.Clusters] = []
        self._compiled: dict[Callable, Callable] = {}
        self._halves = slice(0, count - count // 2), slice(count - count // 2, count)
        copies = [[likelihood] * len(weights) for likelihood, weights in bridge.earlier]
        self._size = batch_size((bridge.log_prior, bridge.likelihood, copies), count - count // 2)
        self._batches = [
            (side, slice(start, min(start + self._size, half.stop)))
            for side, half in enumerate(self._halves)
            for start in range(half.start, half.stop, self._size)
        ]

    def terms(self, positions: np.ndarray) -> Terms:
        def work(_: int, __: int, rows: np.ndarray) -> Terms:
            return evaluate(moves.evaluate_terms, self._bridge, self.recipe, rows)

        return self._over_batches(work, positions)

    def _find_modes(self, positions: np.ndarray) -> list[jumps.Clusters]:
        """A proposal from each half, or none if the particles form one cluster."""
        if any(self.recipe.is_discrete) or positions.shape[1] > jumps.MAX_DIMENSION:
            return []
        groups = jumps.split_apart(positions)

        def members(group: np.ndarray, half: slice) -> np.ndarray:
            own = group[(half.start <= group) & (group < half.stop)]
            return positions[own if len(own) >= 2 * jumps.LEAST_MEMBERS else group]

        halves = self._halves if len(groups) > 1 else ()
        return [
            jumps.Clusters.fitted([members(group, half) for group in groups]) for half in halves
        ]

    def refresh(
        self, particles: Moving, temperature: float, enough: float, pace: Pace, before: np.ndarray
    ) -> tuple[Moved, Pace, Outcome]:
        """The particles after the moves asked for, or when correlations are under `enough`.

        `before` holds their positions before resampling, which has no copies among them.
        """
        bridge = replace(self._bridge, temperature=np.float64(temperature))
        fits = self._tune(particles, before, is_last=temperature == 1)
        memory, history, rates = Memory(particles), [], []
        for _ in range(self.num_moves or MAX_MOVES):
            if self._modes:
                particles = self._each_half(jumps.jump, bridge, self._modes, particles)
            tunings = [Tuning(fit.metric, fit.integer_scale, *pace.steps()) for fit in fits]
            moved = self._each_half(moves.move, bridge, tunings, particles)
            particles, pace = moved.particles, pace.after(moved.acceptance)
            history.append(memory.correlations(particles))
            rates.append(float(np.nansum(moved.acceptance)) / len(moved.acceptance))
            is_done = history[-1] < enough
            # Particles that cannot cross between modes never forget which one they are in.
            if len(history) > _STALL_MOVES and min(rates[-_STALL_MOVES:]) > _HEALTHY_ACCEPTANCE:
                is_done |= history[-1 - _STALL_MOVES] - history[-1] < _STALL
            if self.num_moves is None and is_done.all():
                break
        if len(rates) > 1:
            self._fitted = []
        outcome = Outcome(len(rates), float(np.mean(rates)), max(float(history[-1].max()), 0.0))
        return moved, pace, outcome

    def _tune(self, particles: Moving, before: np.ndarray, is_last: bool) -> list[Fitted]:
        """A fit costs about as much as a cheap move, so one that served well is rescaled."""
        halves, mask = [rows_of(particles, half) for half in self._halves], self.recipe.mask
        kept = [
            fit.stretched_to(half, mask) for fit, half in zip(self._fitted, halves, strict=False)
        ]
        if kept and all(kept) and not (self._modes or is_last):
            return kept  # type: ignore[return-value]
        self._fitted = [Fitted.to(half, mask) for half in halves]
        self._modes = self._find_modes(before)
        return self._fitted

    def _each_half(self, program: Any, bridge: Bridge, fits: Any, particles: Moving) -> Any:
        keys = self.rng.integers(2**32, size=(len(self._batches), 2), dtype=np.uint32)

        def work(index: int, side: int, rows: Moving) -> Any:
            arguments = bridge, self.recipe, fits[1 - side], keys[index], rows
            with computing_in(FLOAT64):
                if program not in self._compiled:
                    self._compiled[program] = compile_once(program, *arguments)
                return jax.tree.map(np.asarray, self._compiled[program](*arguments))

        return self._over_batches(work, particles)

    def _over_batches(self, work: Callable[[int, int, Any], Any], particles: Any) -> Any:
        def run(index: int) -> Any:
            side, span = self._batches[index]
            count = span.stop - span.start
            if count == self._size:
                return work(index, side, rows_of(particles, span))
            # A short batch is padded to the one shape that is compiled.
            padded = np.minimum(span.start + np.arange(self._size), span.stop - 1)
            return rows_of(work(index, side, rows_of(particles, padded)), slice(count))

        results = (self._pool.map if self._pool else map)(run, range(len(self._batches)))
        return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def rows_of(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[index], tree)
