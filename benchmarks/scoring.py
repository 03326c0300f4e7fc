"""One rule, the same for every sampler, for what a run is worth and whether it counts."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bayesjax import diagnostics
from benchmarks.posteriors import Reference

MAX_RHAT = 1.03
# The chance that a correct run is said to disagree, if its errors are normal.
FALSE_ALARM_RATE = 1e-3


@dataclass(frozen=True)
class Score:
    """The worst of each measure over the reported parameters.

    `z_mean` and `z_spread` are distances from the reference in Monte Carlo errors of both sides.
    """

    ess: float
    rhat: float
    z_mean: float
    z_spread: float
    z_limit: float

    @property
    def converged(self) -> bool:
        return self.rhat < MAX_RHAT

    @property
    def agrees(self) -> bool:
        return self.z_mean < self.z_limit and self.z_spread < self.z_limit

    @property
    def counts(self) -> bool:
        return self.converged and self.agrees and self.ess > 0


def score(reported: np.ndarray, reference: Reference) -> Score:
    """Judge draws `(chain, draw, reported)`. A measure that cannot be had is NaN, which fails."""
    reported = np.asarray(reported, dtype=float)
    with np.errstate(all="ignore"):
        return Score(
            ess=smallest_ess(reported),
            rhat=float(np.max(diagnostics.rhat(reported))),
            z_mean=float(np.max(np.abs(mean_errors(reported, reference)))),
            z_spread=float(np.max(np.abs(spread_errors(reported, reference)))),
            z_limit=z_limit(num_tests=2 * reported.shape[-1]),
        )


def smallest_ess(reported: np.ndarray) -> float:
    """The smallest of bulk ESS, tail ESS and the bulk ESS of the centred squares.

    The squares keep antithetic draws from earning anything that they have not estimated.
    """
    bulk, tail = diagnostics.ess_bulk(reported), diagnostics.ess_tail(reported)
    return float(np.min([bulk, tail, diagnostics.ess_bulk(_centred_squares(reported))]))


def mean_errors(reported: np.ndarray, reference: Reference) -> np.ndarray:
    """Each mean's distance from the reference, in Monte Carlo errors."""
    error = np.hypot(diagnostics.mcse_mean(reported), reference.mcse_mean)
    return (reported.mean(axis=(0, 1)) - reference.mean) / error


def spread_errors(reported: np.ndarray, reference: Reference) -> np.ndarray:
    """Each log variance's distance from the reference, in Monte Carlo errors.

    A reference gives no error for its variance. It is worked out from these draws' kurtosis and the
    reference's effective size for the mean, halved since squares mix more slowly under NUTS.
    """
    squares = _centred_squares(reported)
    variance = squares.mean(axis=(0, 1))
    reference_inverse_ess = 2 * (reference.mcse_mean / reference.sd) ** 2
    inverse_ess = 1 / diagnostics.ess_mean(squares) + reference_inverse_ess
    relative_error = squares.std(axis=(0, 1)) / variance * np.sqrt(inverse_ess)
    return np.log(variance / reference.sd**2) / relative_error


def z_limit(num_tests: int) -> float:
    """The two-sided Bonferroni limit that holds `num_tests` tests to `FALSE_ALARM_RATE` in all."""
    return float(-ndtri(FALSE_ALARM_RATE / (2 * num_tests)))


def _centred_squares(reported: np.ndarray) -> np.ndarray:
    return (reported - reported.mean(axis=(0, 1))) ** 2
