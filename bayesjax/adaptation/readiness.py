"""Quick measures that tell `sample` when a phase of warm-up has done enough."""

import math
from typing import NamedTuple

import numpy as np

from bayesjax.adaptation import stragglers
from bayesjax.adaptation.fisher import sum_squares
from bayesjax.adaptation.pooled import relative_steps
from bayesjax.adaptation.window import Window

# Below this residual a posterior has no corners that a short warm-up could miss.
_NEARLY_GAUSSIAN = 0.3
# A new metric that saves less than this share of the steps is not worth another window.
_SMALL_GAIN = 1.1
# A slope is gentle if a window's moves along it are worth less than this in log density.
_GENTLE_RISE, _MAX_WINDOWS_ON_SLOPES = 1.0, 20
_CHAINS_PER_RESTLESS = 33
_BRISK_ESS_PER_DRAW, _MAX_EXTENSION = 0.3, 1.5


class Arrival:
    """Watches the chains climb, and says when they have all stopped."""

    def __init__(self, log_density: np.ndarray) -> None:
        self._heights = log_density.astype(np.float64)
        self._calm_windows = np.zeros(log_density.shape, int)
        self._has_rested = np.zeros(log_density.shape, bool)
        self._was_gentle: np.ndarray | bool = True
        self._patience = _MAX_WINDOWS_ON_SLOPES

    def is_complete_after(self, window: Window) -> bool:
        late = window.last(window.length // 2)
        heights = late.log_density.mean(axis=1)
        # The last d or so of the climb is left to the pooled metric. A chain that goes on tuning
        # itself shrinks its own metric into the neck of a funnel. A laggard gets more patience.
        dimension, behind = window.position.shape[-1], stragglers.lagging(late)
        slack = np.where(behind, min(0.7 * dimension, 1.5 * math.sqrt(dimension)), 0.7 * dimension)
        is_level = heights - self._heights < 3 + slack
        # A chain that needs minute steps, or takes any however large, has not found its scale.
        has_its_scale = (late.step_size.max(axis=1) > 1e-3) & (late.step_size.min(axis=1) < 2)
        is_calm = is_level & has_its_scale & (window.info.moved.sum(axis=1) > 1)
        self._heights, self._calm_windows = heights, np.where(is_calm, self._calm_windows + 1, 0)
        is_resting = self._calm_windows >= np.where(behind, 3, 1)
        self._has_rested |= is_resting
        # Among hundreds of chains that have all arrived, some are restless in every window.
        by_chance = len(heights) // _CHAINS_PER_RESTLESS
        is_complete = bool(self._has_rested.all() and np.sum(~is_resting) <= by_chance)
        if self._is_on_gentle_slope(window) and is_complete and self._patience:
            self._patience -= 1
            return False
        return is_complete

    def _is_on_gentle_slope(self, window: Window) -> bool:
        """Whether one coordinate pulls all chains one way, on a scale that they have yet to find.

        They then gain next to nothing in a window, though the mode may be thousands of sd away.
        """
        pull = np.abs(window.gradient.mean(axis=(0, 1)))
        is_steady = pull > stragglers.STEADY_PULL * window.gradient.std(axis=(0, 1))
        is_gentle = pull * np.ptp(window.position, axis=1).mean(axis=0) < _GENTLE_RISE
        was_gentle, self._was_gentle = self._was_gentle, is_gentle
        return bool(np.any(is_steady & (is_gentle | was_gentle)))


class Status(NamedTuple):
    is_ready: bool
    is_nearly_ready: bool
    relief: float
    """The factor by which the new metric should cut the energy error."""
    ess_per_draw: float


def assess(history: Window, old_residual: float, residual: float, draws: int) -> Status:
    """How far a warm-up of `draws` has come, given the residuals before and after the last fit."""
    chains, length = history.log_density.shape
    rate = rough_ess_per_draw(history)
    ess = rate * chains * length
    gain = relative_steps(old_residual) / relative_steps(residual)
    least_draws, least_ess = (250, 50) if residual < _NEARLY_GAUSSIAN else (450, 70)
    return Status(
        is_ready=bool(
            gain < _SMALL_GAIN and draws >= least_draws and ess > max(least_ess, 6 * chains)
        ),
        is_nearly_ready=bool(gain < _SMALL_GAIN**2 and ess > 15),
        relief=math.sqrt((old_residual + 0.01) / (residual + 0.01))
        if _SMALL_GAIN < gain < math.inf
        else 1.0,
        ess_per_draw=rate,
    )


def is_drifting(earlier: Window, later: Window) -> bool:
    """Whether the chains were still on their way during the earlier window."""
    change = later.log_density.mean() - earlier.log_density.mean()
    return bool(abs(change) > 1 + later.log_density.std())


def decorrelation(x: np.ndarray) -> np.ndarray:
    """One minus the lag-one autocorrelation of each coordinate of (chain, draw, coordinate)."""
    chains, length, _ = x.shape
    jumps = sum_squares(np.diff(x, axis=1)).sum(axis=0) / (chains * (length - 1))
    return jumps / (2 * x.var(axis=(0, 1)))


def rough_ess_per_draw(window: Window) -> float:
    """Of the slowest coordinate or the log density, were each an AR(1) process.

    It rests on mean squared jumps, which a few dozen draws estimate well.
    """
    # A constant coordinate is frozen, but a constant log density is just flat.
    slowest = np.fmin(
        np.nan_to_num(decorrelation(window.position)).min(initial=1),
        decorrelation(window.log_density[..., None])[0],
    )
    return float(slowest / (2 - slowest))


def path_extension(ess_per_draw: float) -> float:
    """Slow mixing means a direction that diffuses, which a longer path serves at no loss."""
    return min(max(math.sqrt(_BRISK_ESS_PER_DRAW / (ess_per_draw + 1e-9)), 1), _MAX_EXTENSION)
