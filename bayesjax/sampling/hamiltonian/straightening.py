"""When warm-up looks for a funnel, and when it takes on the coordinates that remove one.

A search costs about as much as a small model's whole run, and a warp needs a second compile. So
both wait for signs of a real funnel, for trouble in the trial, or for a run long enough to pay.
"""

from typing import NamedTuple

import jax
import numpy as np

from bayesjax.adaptation.settle import Geometry, fit_geometry
from bayesjax.adaptation.straighten import fit_warps, rewarped
from bayesjax.adaptation.window import Window
from bayesjax.kernels.warps import Warp
from bayesjax.sampling.hamiltonian.scout import Scout

_MAX_DIMENSION = 5000
_LEAST_ROWS, _ROWS_IF_DRIFTING, _AMPLE_ROWS, _ROWS_PER_COORDINATE = 100, 250, 350, 3.0
# Each search needs this many times the rows of the last.
_GROWTH, _GROWTH_ONCE_WARPED, _GROWTH_AFTER_MISS = 1.5, 1.2, 2.5
# Residuals under which there is too little to gain.
_SUSPECT, _SUSPECT_PER_COORDINATE, _NEGLIGIBLE = 2.0, 0.08, 0.2
# The share of the residual that a first warp may leave, and that makes a refit worth another.
_SHARE, _SHARE_IF_EAGER, _SMALL_GAIN = 0.35, 0.6, 0.7
# A long run, in transitions over all chains, or in multiply-adds at one gradient for each.
_MANY_TRANSITIONS, _MUCH_WORK = 20_000, 2e9


class _Candidate(NamedTuple):
    warp: Warp
    history: Window
    geometry: Geometry


class Straightener:
    def __init__(self, scout: Scout, planned: int) -> None:
        self._scout, work = scout, planned * scout.target.density.program.work
        self._is_eager = planned >= _MANY_TRANSITIONS or work >= _MUCH_WORK
        # Until the metric is about right, the chains' drift looks like a funnel.
        wanted = _ROWS_PER_COORDINATE * scout.chains.dimension
        self._next_rows = min(max(wanted, _LEAST_ROWS), _AMPLE_ROWS)

    def note_trouble(self) -> None:
        self._next_rows, self._is_eager = _LEAST_ROWS, True

    def improve(
        self, history: Window, geometry: Geometry, is_steady: bool
    ) -> tuple[Window, Geometry]:
        """Perhaps moves the chains to better coordinates. Returns both arguments in those."""
        scout = self._scout
        if not self._is_due(history.log_density.size, geometry.residual, is_steady):
            return history, geometry
        self._next_rows = history.log_density.size * (
            _GROWTH_ONCE_WARPED if scout.warp else _GROWTH
        )
        needs_coupling = not (scout.warp or self._is_eager)
        best = _Candidate(scout.warp, history, geometry)
        for warp in fit_warps(history, scout.warp, needs_coupling, scout.gradients_at):
            tried = self._tried(warp, history)
            if tried and tried.geometry.residual < best.geometry.residual:
                best = tried
            if best.geometry.residual < _SHARE * geometry.residual:
                break
        share = best.geometry.residual / geometry.residual
        if not share < (_SMALL_GAIN if scout.warp else _SHARE):
            self._next_rows = history.log_density.size * _GROWTH_AFTER_MISS
        if not share < (1.0 if scout.warp else _SHARE_IF_EAGER if self._is_eager else _SHARE):
            return history, geometry
        scout.rewarp(best.warp)
        return best.history, best.geometry

    def _tried(self, warp: Warp, history: Window) -> _Candidate | None:
        scout = self._scout
        dtype = scout.target.dtype
        warp = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, warp)
        moved = rewarped(history, scout.warp, warp)
        if not all(np.isfinite(part).all() for part in moved[:3]):
            return None
        return _Candidate(
            warp, moved, fit_geometry(moved, np.ones(scout.chains.dimension), scout.form)
        )

    def _is_due(self, num_rows: int, residual: float, is_steady: bool) -> bool:
        dimension = self._scout.chains.dimension
        if num_rows < self._next_rows or dimension > _MAX_DIMENSION:
            return False
        if self._scout.warp or self._is_eager:
            return residual > _NEGLIGIBLE
        is_suspect = residual > _SUSPECT + _SUSPECT_PER_COORDINATE * dimension
        return is_suspect and (is_steady or num_rows >= _ROWS_IF_DRIFTING)
