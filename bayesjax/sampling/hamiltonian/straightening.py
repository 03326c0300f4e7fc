"""When warm-up looks for a funnel, and when it takes on the coordinates that remove one.

A search costs about as much as a small model's whole run, and a warp needs a second compile. So
both wait for signs of a real funnel, or for trouble in the trial.
"""

import jax
import numpy as np

from bayesjax.adaptation.settle import Geometry, fit_geometry
from bayesjax.adaptation.straighten import fit_warp, rewarped, severity
from bayesjax.adaptation.window import Window
from bayesjax.sampling.hamiltonian.scout import Scout

_MAX_DIMENSION = 5000
_LEAST_ROWS, _ROWS_IF_DRIFTING, _AMPLE_ROWS, _ROWS_PER_COORDINATE = 100, 250, 350, 3.0
# Each search needs this many times the rows of the last.
_GROWTH, _GROWTH_ONCE_WARPED, _GROWTH_AFTER_MISS = 1.5, 1.2, 2.5
# Residuals under which there is too little to gain.
_SUSPECT, _SUSPECT_PER_COORDINATE, _NEGLIGIBLE = 2.0, 0.08, 0.2
# The share of the residual that a first warp may leave: any funnel, a steep one, after trouble.
_SHARE, _SHARE_IF_STEEP, _SHARE_AFTER_TROUBLE = 0.1, 0.35, 0.6
_STEEP, _SMALL_GAIN = 0.3, 0.7


class Straightener:
    def __init__(self, scout: Scout) -> None:
        self._scout, self._met_trouble = scout, False
        # Until the metric is about right, the chains' drift looks like a funnel.
        wanted = _ROWS_PER_COORDINATE * scout.chains.dimension
        self._next_rows = min(max(wanted, _LEAST_ROWS), _AMPLE_ROWS)

    def note_trouble(self) -> None:
        self._next_rows, self._met_trouble = _LEAST_ROWS, True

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
        warp = fit_warp(history, scout.warp, needs_coupling=not (scout.warp or self._met_trouble))
        if warp is None:
            return history, geometry
        dtype = scout.target.dtype
        warp = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, warp)
        moved = rewarped(history, scout.warp, warp)
        if not all(np.isfinite(part).all() for part in moved[:3]):
            return history, geometry
        better = fit_geometry(moved, np.ones(scout.chains.dimension), scout.form)
        if (
            not better.residual
            < (_SMALL_GAIN if scout.warp else _SHARE_IF_STEEP) * geometry.residual
        ):
            self._next_rows = history.log_density.size * _GROWTH_AFTER_MISS
        if not better.residual < self._allowed_share(severity(warp, moved)) * geometry.residual:
            return history, geometry
        scout.rewarp(warp)
        return moved, better

    def _is_due(self, num_rows: int, residual: float, is_steady: bool) -> bool:
        dimension = self._scout.chains.dimension
        if num_rows < self._next_rows or dimension > _MAX_DIMENSION:
            return False
        if self._scout.warp or self._met_trouble:
            return residual > _NEGLIGIBLE
        is_suspect = residual > _SUSPECT + _SUSPECT_PER_COORDINATE * dimension
        return is_suspect and (is_steady or num_rows >= _ROWS_IF_DRIFTING)

    def _allowed_share(self, severity: float) -> float:
        if self._scout.warp:
            return 1.0
        if self._met_trouble:
            return _SHARE_AFTER_TROUBLE
        return _SHARE_IF_STEEP if severity > _STEEP else _SHARE
