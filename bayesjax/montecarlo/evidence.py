"""Comparing two models by their evidence."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.problems import Problem
from bayesjax.errors import ModelError


@dataclass(frozen=True, repr=False)
class BayesFactor(JudgedLazily):
    """`log_value` is positive where the data favour the first model.

    Its `standard_error` is the Monte Carlo error alone, for independent runs. It leaves out the
    bias of an approximation such as Laplace's.
    """

    log_value: float
    standard_error: float
    _faults: tuple[str, ...] = ()

    @property
    def value(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.exp(self.log_value))

    def _problems(self) -> Iterator[Problem]:
        return map(Problem, self._faults)

    def __repr__(self) -> str:
        return (
            f"Bayes factor {self.value:.4g}: log {self.log_value:.3f} ± {self.standard_error:.3f}"
        )


def bayes_factor(first: Any, second: Any) -> BayesFactor:
    """The ratio of two models' evidence for the same data.

    Each is a result with a `log_evidence`, as from `smc`, `importance` or `laplace`, or an exact
    log evidence. Both likelihoods must keep their normalising constants.
    """
    values, errors, faults = [], [], []
    for name, result in (("first", first), ("second", second)):
        value = getattr(result, "log_evidence", result)
        if np.ndim(value) or np.asarray(value).dtype.kind not in "fi" or not np.isfinite(value):
            raise ModelError(
                f"{name} is {result!r:.60}; it must have a finite log_evidence, as the result of "
                "bj.smc does, or be one."
            )
        values.append(float(value))
        errors.append(float(getattr(result, "log_evidence_se", 0)))
        if not getattr(result, "converged", True):
            faults.append(f"The {name} evidence cannot be trusted. {result.problems[0]}")
    seen = [_observations(result) for result in (first, second)]
    if all(map(len, seen)) and not np.array_equal(seen[0], seen[1], equal_nan=True):
        faults.append(
            f"The models saw different observations ({len(seen[0]):,} and {len(seen[1]):,} "
            "values), so their evidence does not compare. Fit both to the same data."
        )
    return warn_if_untrusted(BayesFactor(values[0] - values[1], math.hypot(*errors), tuple(faults)))


def _observations(result: Any) -> np.ndarray:
    """Every observed value, in rising order; none if the result does not know them."""
    targets = getattr(result, "targets", None) or [getattr(result, "target", None)]
    arrays = [x for target in targets for x in getattr(target, "observed", {}).values()]
    return np.sort(np.concatenate([[], *map(np.ma.compressed, arrays)]))
