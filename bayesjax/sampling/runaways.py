"""Chains that run off to infinity in warm-up, which they do where a posterior is improper."""

from typing import NoReturn

import numpy as np

from bayesjax.errors import ModelError
from bayesjax.models.target import Target

_RUNAWAY = {np.dtype(np.float64): 1e60, np.dtype(np.float32): 1e30}


def too_far(target: Target) -> float:
    """The size of a coordinate beyond which a chain has run off."""
    return _RUNAWAY[target.dtype] + 1e3 * np.abs(target.points).max()


def refuse_as_improper(target: Target, coordinate: int, distance: float) -> NoReturn:
    raise ModelError(
        f"{target.coordinate_name(coordinate)} ran off to ±{distance:.0e} in warm-up, so the "
        "posterior is improper or flat there. Give it a proper prior, and check the sign: a log "
        "density is not a loss."
    )
