"""What every contestant is given, and what its draws are judged against."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

Data = dict[str, Any]
LogDensity = Callable[[jax.Array, Data], jax.Array]


@dataclass(frozen=True)
class Reference:
    """Known means and standard deviations of the reported parameters.

    `mcse_mean` is the Monte Carlo error of `mean`, and zero where the answer is exact.
    """

    names: tuple[str, ...]
    mean: np.ndarray
    sd: np.ndarray
    mcse_mean: np.ndarray


@dataclass(frozen=True)
class Posterior:
    """A log density `logdensity(x, data)` on a flat unconstrained vector, Jacobians included.

    `report` maps NumPy draws `(..., dimension)` to `(..., reported)`, in the reference's order.
    """

    name: str
    dimension: int
    data: Data
    logdensity: LogDensity
    report: Callable[[np.ndarray], np.ndarray]
    reference: Reference


@dataclass(frozen=True)
class Model:
    """A posterior before it has data. `prepare` turns posteriordb's fields into the `data`."""

    prepare: Callable[[Data], Data]
    dimension: Callable[[Data], int]
    logdensity: LogDensity
    report: Callable[[np.ndarray, Data], np.ndarray]

    def bind(self, name: str, fields: Data, reference: Reference) -> Posterior:
        data = self.prepare(fields)

        def report(draws: np.ndarray) -> np.ndarray:
            return self.report(draws, data)

        return Posterior(name, self.dimension(data), data, self.logdensity, report, reference)
