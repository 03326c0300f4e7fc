"""Names for the scalars of named arrays: mu, theta[0], L[1,0]."""

import math
from collections.abc import Mapping

import numpy as np


def scalar_labels(draws: Mapping[str, np.ndarray]) -> list[str]:
    return [_label(name, index) for name, x in draws.items() for index in np.ndindex(x.shape[2:])]


def scalar_label(draws: Mapping[str, np.ndarray], position: int) -> str:
    """One entry of `scalar_labels`, without making the others."""
    for name, x in draws.items():
        if position < count_scalars(x):
            return _label(name, np.unravel_index(position, x.shape[2:]))
        position -= count_scalars(x)
    raise IndexError(position)


def count_scalars(x: np.ndarray) -> int:
    return math.prod(x.shape[2:])


def _label(name: str, index: tuple[int | np.integer, ...]) -> str:
    return f"{name}[{','.join(map(str, index))}]" if index else name
