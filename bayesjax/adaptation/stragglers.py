"""Chains that have settled far below the rest, in a region that holds next to no mass."""

import math

import numpy as np

from bayesjax.adaptation import approach
from bayesjax.adaptation.window import Window

_NEGLIGIBLE_LOG_MASS = math.log(1e4)
STEADY_PULL = 4.0
# A default run has 4,000 draws.
_LIGHT_LOG_MASS = math.log(4000)
_DRAWS_PER_COORDINATE, _APART = 8, 4.0


def lagging(window: Window) -> np.ndarray:
    """Which chains lie well below the highest, or the highest tenth of many."""
    heights = window.log_density.mean(axis=1)
    top = np.quantile(heights, 0.9, method="higher")
    # Under a hierarchical prior, each unit of log scale moves the log density by about d.
    return heights < top - 6 - window.position.shape[-1]


def at_rest(history: Window) -> np.ndarray:
    """Which chains are in a mode: on a slope, some gradient keeps its sign."""
    gradient = history.gradient
    return (np.abs(gradient.mean(axis=1)) <= STEADY_PULL * gradient.std(axis=1)).all(axis=-1)


def negligible(history: Window, scale: np.ndarray, capacity: int) -> np.ndarray:
    """Which lagging chains have a negligible mass around them, by Laplace's approximation.

    Height alone would not do: a low mode may be wide enough to hold most of the posterior.
    """
    behind = lagging(history.last(approach.WINDOW))
    if not behind.any():
        return behind
    chains, _, dimension = history.position.shape
    scale = np.broadcast_to(scale, (chains, dimension))
    # Under a metric that suits the others, a chain in a wide mode has covered very little of it.
    local = approach.refit(
        history.last(approach.memory(dimension)), scale, capacity, cautious=False
    )
    log_volume = np.log(local.scale).sum(axis=-1) + np.log(local.stretch).sum(axis=-1)
    height = history.log_density[:, -approach.WINDOW :].mean(axis=1)
    lower, lighter = (np.median(x[~behind]) - x for x in (height, height + log_volume))
    # A chain in a funnel's neck is high and narrow, and volumes are too noisy to compare with it.
    margin = np.maximum(_NEGLIGIBLE_LOG_MASS + 2 * math.sqrt(dimension), 0.7 * lower)
    return behind & (lighter > margin)


def in_light_modes(history: Window) -> np.ndarray:
    """Which chains have explored a separate mode, and found it too light to earn one draw.

    A mode's log mass is its mean log density plus its entropy. That lies between the entropies of
    two normals: the one with the draws' covariance, and the one with the gradients' (Stam 1959).
    Each chain gets the benefit of that doubt against the heaviest.
    """
    chains, length, dimension = history.position.shape
    nobody = np.zeros(chains, bool)
    if length < _DRAWS_PER_COORDINATE * (dimension + 2):
        return nobody
    centre, spread = history.position.mean(axis=1), history.position.std(axis=1)
    if not (np.ptp(centre, axis=0) > _APART * spread.min(axis=0)).any():
        return nobody
    volumes = np.stack([_log_volume(history.position), -_log_volume(history.gradient)])
    least, most = history.log_density.mean(axis=1) + np.sort(volumes, axis=0)
    best = np.argmax(np.nan_to_num(least, nan=-np.inf))
    is_apart = (np.abs(centre - centre[best]) > _APART * (spread + spread[best])).any(axis=1)
    noise = 2 * math.sqrt(dimension / length)
    return is_apart & (most + noise < np.median(least[~is_apart]) - _LIGHT_LOG_MASS)


def _log_volume(values: np.ndarray) -> np.ndarray:
    """Half the log determinant of each chain's covariance."""
    centred = values - values.mean(axis=1, keepdims=True)
    return np.linalg.slogdet(centred.mT @ centred / values.shape[1])[1] / 2
