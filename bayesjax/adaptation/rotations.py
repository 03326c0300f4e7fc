"""Normal families whose members depend on each other, such as a random walk or a spline.

Their precision is the likelihood's plus a multiple of the prior's. In the coordinates that make
both diagonal, they are a family of independent members, which a coupling can straighten.
Arrays here are (coordinate, row), standardised.
"""

import numpy as np

from bayesjax.adaptation.families import Gradients

_STEP, _COUPLED = 0.1, 1e-4
# A member that meets this many times more others than most is their mean or their correlation.
_HUB = 4


def untangle(
    scale: int, exponent: float, members: np.ndarray, dimension: int, gradients_at: Gradients
) -> np.ndarray | None:
    """The matrix from such coordinates to these, or None if the family is not normal enough."""
    steps = _STEP * (np.arange(dimension)[:, None] == np.append(members, -1))

    def curvature(log_scale: float) -> np.ndarray:
        slopes = gradients_at(steps + log_scale * (np.arange(dimension) == scale)[:, None])[members]
        changes = (slopes[:, -1:] - slopes[:, :-1]) / _STEP
        return (changes + changes.T) / 2

    total = curvature(0)
    prior = curvature(np.sign(exponent)) - total
    sizes = np.sqrt(np.abs(np.diag(prior)))
    degrees = np.sum(np.abs(prior) > _COUPLED * np.outer(sizes, sizes), axis=1)
    kept = degrees <= _HUB * np.median(degrees)
    total, prior = total[np.ix_(kept, kept)], prior[np.ix_(kept, kept)]
    if np.median(degrees) < 2 or not np.isfinite(prior).all():
        return None
    try:
        root = np.linalg.inv(np.linalg.cholesky(total))
    except np.linalg.LinAlgError:
        return None
    matrix = np.eye(dimension)
    matrix[np.ix_(members[kept], members[kept])] = root.T @ np.linalg.eigh(root @ prior @ root.T)[1]
    return matrix
