"""Moving all the particles of SMC, in batches spread over the cores."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.montecarlo import moves
from bayesjax.montecarlo.bridge import Bridge, Terms
from bayesjax.montecarlo.moves import Moving, Recipe, Tuning
from bayesjax.montecarlo.staging import batch_size, evaluate
from bayesjax.montecarlo.tuning import Memory, Pace, fit_metric

MAX_MOVES = 30
# Moves stop when no correlation with the start is above this, or none that is still falls.
_FORGOTTEN, _FORGOTTEN_AT_END, _STALL_MOVES, _STALL = 0.3, 0.1, 3, 0.03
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
        self, bridge: Bridge, recipe: Recipe, count: int, pool: ThreadPoolExecutor | None
    ) -> None:
        self._bridge, self._recipe, self._pool = bridge, recipe, pool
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
            return evaluate(moves.evaluate_terms, self._bridge, self._recipe, rows)

        return self._over_batches(work, positions)

    def refresh(
        self,
        particles: Moving,
        temperature: float,
        pace: Pace,
        rng: np.random.Generator,
        num_moves: int | None,
    ) -> tuple[np.ndarray, Pace, Outcome]:
        """The positions after `num_moves`, or after as many as it takes to forget the start."""
        if num_moves == 0:
            return particles.position, pace, Outcome(0, np.nan, 1.0)
        bridge = replace(self._bridge, temperature=np.float64(temperature))
        fits = [fit_metric(rows_of(particles, half), self._recipe.mask) for half in self._halves]
        enough = _FORGOTTEN_AT_END if temperature == 1 else _FORGOTTEN
        memory, history, rates = Memory(particles), [], []
        for _ in range(num_moves or MAX_MOVES):
            particles, acceptance = self._move(bridge, fits[::-1], pace, particles, rng)
            pace = pace.after(acceptance)
            history.append(memory.correlations(particles))
            rates.append(float(acceptance.mean()))
            is_done = history[-1] < enough
            # Particles in far modes never forget which one they are in.
            if len(history) > _STALL_MOVES and min(rates[-_STALL_MOVES:]) > _HEALTHY_ACCEPTANCE:
                is_done |= history[-1 - _STALL_MOVES] - history[-1] < _STALL
            if num_moves is None and is_done.all():
                break
        outcome = Outcome(len(rates), float(np.mean(rates)), max(float(history[-1].max()), 0.0))
        return particles.position, pace, outcome

    def _move(
        self, bridge: Bridge, fits: Any, pace: Pace, particles: Moving, rng: np.random.Generator
    ) -> tuple[Moving, np.ndarray]:
        step_size, num_steps = pace.steps()
        tunings = [Tuning(*fit, np.float64(step_size), np.int32(num_steps)) for fit in fits]
        keys = rng.integers(2**32, size=(len(self._batches), 2), dtype=np.uint32)

        def work(index: int, side: int, rows: Moving) -> tuple[Moving, np.ndarray]:
            return evaluate(moves.move, bridge, self._recipe, tunings[side], keys[index], rows)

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
