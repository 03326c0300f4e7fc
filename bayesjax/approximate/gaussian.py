"""A normal approximation on the unconstrained scale, and its check by importance sampling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesjax.approximate import report
from bayesjax.approximate.objective import Objective
from bayesjax.arguments import whole_number
from bayesjax.diagnostics.judged import Judged
from bayesjax.diagnostics.summary import Summary
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.diagnostics.weights import k_hat_limit, pareto_smooth, weighted_ess
from bayesjax.errors import ModelError
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target

_CHECKED_DRAWS = 1000
_MAX_DRAWN_VALUES = 1e9
_VALUES_AT_ONCE = 2**20
# Below this spread of the log weights their tail is too slight to matter, whatever its shape.
_SLIGHT_SPREAD = 0.5
_LEAST_ESS_SHARE = 0.1
_MOST_OUTSIDE = 0.01
# Corrections by the weights that count as faults: in standard deviations, and as a log ratio.
_MOST_SHIFT, _MOST_STRETCH = 0.5, 0.2


class Gaussian(NamedTuple):
    mean: np.ndarray
    factor: np.ndarray  # a square root of the covariance: a matrix, or its diagonal

    def place(self, noise: np.ndarray) -> np.ndarray:
        return self.mean + (noise * self.factor if self.factor.ndim == 1 else noise @ self.factor.T)

    @property
    def sd(self) -> np.ndarray:
        return self.factor if self.factor.ndim == 1 else np.linalg.norm(self.factor, axis=1)

    @property
    def log_volume(self) -> float:
        """The log of the integral of exp(-|noise|² / 2) over the positions."""
        constant = len(self.mean) * math.log(2 * math.pi) / 2
        if self.factor.ndim == 1:
            return float(constant + np.log(self.factor).sum())
        sd = self.sd
        return float(constant + np.log(sd).sum() + np.linalg.slogdet(self.factor / sd[:, None])[1])

    def weigh(self, objective: Objective, noise: np.ndarray) -> np.ndarray:
        """The log of the target's density over this one's, at the draws that `noise` gives."""
        parts = np.array_split(noise, 1 + noise.size // _VALUES_AT_ONCE)
        values = np.concat(
            [objective.log_densities(self.place(part)) for part in parts if len(part)]
        )
        return values + np.einsum("ij,ij->i", noise, noise) / 2 + self.log_volume


class Check(NamedTuple):
    elbo: float
    importance_log_evidence: float
    k_hat: float
    fault: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Approximation(Judged):
    """A normal approximation of the posterior on the unconstrained scale, and draws from it.

    Attributes:
        method: "laplace", "mean_field" or "full_rank".
        target: The model, as the fit saw it.
    """

    method: str
    target: Target
    _gaussian: Gaussian
    _objective: Objective
    _log_evidence: float | None
    _faults: tuple[str, ...]
    _seed: np.random.SeedSequence
    _num_draws: int

    @property
    def mean(self) -> np.ndarray:
        """Of the unconstrained vector."""
        return self._gaussian.mean

    @property
    def sd(self) -> np.ndarray:
        """Of the unconstrained vector."""
        return self._gaussian.sd

    @property
    def covariance(self) -> np.ndarray:
        """Of the unconstrained vector."""
        factor = self._gaussian.factor
        return np.diag(factor**2) if factor.ndim == 1 else factor @ factor.T

    @cached_property
    def centre(self) -> Any:
        """The parameters' pytree at `mean`, on the natural scale."""
        return self.target.constrain(self.mean.copy())

    @cached_property
    def unconstrained(self) -> np.ndarray:
        """The draws as (1, draw, dimension), like those of a fit with one chain."""
        return self._gaussian.place(self._noise(self._num_draws))[None]

    @cached_property
    def draws(self) -> Any:
        """The parameters' pytree, with NumPy leaves (1, draw, ...) on the natural scale."""
        return self.target.constrain(self.unconstrained)

    @property
    def log_evidence(self) -> float:
        """Laplace's formula, or for a variational fit the ELBO, which is a lower bound."""
        return self.elbo if self._log_evidence is None else self._log_evidence

    @property
    def elbo(self) -> float:
        """The log evidence less KL(approximation, posterior), estimated from 1000 draws."""
        return self._check.elbo

    @property
    def importance_log_evidence(self) -> float:
        """The log evidence by importance sampling from 1000 draws. Sound if `k_hat` is."""
        return self._check.importance_log_evidence

    @property
    def k_hat(self) -> float:
        """The Pareto shape of the importance weights. Above about 0.7, tails are missed."""
        return self._check.k_hat

    @property
    def num_gradients(self) -> int:
        return self._objective.num_gradients

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
        """`converged` and `problems` together, printable. Worked out on first use."""
        fault = self._check.fault
        advice = 'Try family="full_rank", or use' if self.method == "mean_field" else "Use"
        rounding = self.target.precision_problems(self.mean, self.sd, self.log_evidence)
        faults = [*rounding, *self._faults, fault and f"{fault} {advice} bj.sample."]
        return report.judge(self.target, faults)

    def summary(self, probs: Sequence[float] = report.PROBS) -> Summary:
        """Mean, spread and the quantiles at `probs` of the draws of every scalar."""
        levels = report.quantile_levels(probs)
        named = self.target.named(self.draws)
        draws = report.as_columns(named, self._num_draws)
        columns = [draws.mean(axis=0), draws.std(axis=0), *np.quantile(draws, levels, axis=0)]
        shapes = {name: value.shape[2:] for name, value in named.items()}
        return report.Table(shapes, ("mean", "sd"), levels, np.column_stack(columns))

    def _noise(self, count: int) -> np.ndarray:
        return np.random.default_rng(self._seed).standard_normal((count, len(self.mean)))

    @cached_property
    def _check(self) -> Check:
        with computing_in(self.target.dtype), np.errstate(all="ignore"):
            return _check(self._objective, self._gaussian, self._noise(_CHECKED_DRAWS))

    def __repr__(self) -> str:
        name = self.method.replace("_", "-").capitalize()
        quantity = "ELBO" if self._log_evidence is None else "log evidence"
        return (
            f"{name} approximation in {len(self.mean):,} dimensions ({quantity} "
            f"{self.log_evidence:.6g}; k-hat {self.k_hat:.2f})\n{self.verdict}"
        )


def count_draws(num_draws: int, dimension: int) -> int:
    count = whole_number("num_draws", num_draws, 1)
    if max(count, _CHECKED_DRAWS) * dimension > _MAX_DRAWN_VALUES:
        raise ModelError(
            f"{max(count, _CHECKED_DRAWS):,} draws in {dimension:,} dimensions pass the limit of "
            f"{_MAX_DRAWN_VALUES:,.0f} values. Lower num_draws, or use map_estimate."
        )
    return count


def _check(objective: Objective, gaussian: Gaussian, noise: np.ndarray) -> Check:
    log_weights = gaussian.weigh(objective, noise)
    is_valid = np.isfinite(log_weights)
    if not is_valid.any():
        return Check(-np.inf, -np.inf, np.inf, "No draw has a finite density.")
    smoothed, k_hat = pareto_smooth(log_weights)
    ess = float(weighted_ess(log_weights))
    is_heavy = k_hat > k_hat_limit(len(noise)) and log_weights[is_valid].std() > _SLIGHT_SPREAD
    if (outside := 1 - is_valid.mean()) > _MOST_OUTSIDE:
        fault: str | None = (
            f"The density is not finite at {outside:.0%} of the draws. Declare "
            "every bound in `constraints`."
        )
    elif is_heavy or ess < _LEAST_ESS_SHARE * len(noise):
        fault = (
            f"The posterior is far from this normal approximation (k-hat {k_hat:.2f}; "
            f"{len(noise):,} weighted draws are worth {ess:.0f}), so its spreads, tails and "
            "evidence may be wrong."
        )
    else:
        fault = _moment_fault(objective, gaussian, noise, np.exp(smoothed))
    evidence = np.logaddexp.reduce(log_weights) - math.log(len(noise))
    return Check(float(log_weights[is_valid].mean()), float(evidence), float(k_hat), fault)


def _moment_fault(
    objective: Objective, gaussian: Gaussian, noise: np.ndarray, weights: np.ndarray
) -> str | None:
    """Whether weighting moves a mean or a spread by clearly more than chance would."""
    scores = (gaussian.place(noise) - gaussian.mean) / gaussian.sd
    mean = weights @ scores
    shift = mean - scores.mean(axis=0)
    stretch = np.log((weights @ scores**2 - mean**2) / scores.var(axis=0)) / 2
    chance = np.linalg.norm(weights - weights.mean()) * math.sqrt(2 * math.log(len(mean)) + 4)
    is_off = (np.abs(shift) > _MOST_SHIFT + chance) | (np.abs(stretch) > _MOST_STRETCH + chance)
    if not is_off.any():
        return None
    worst = np.argmax(is_off * (np.abs(shift) / _MOST_SHIFT + np.abs(stretch) / _MOST_STRETCH))
    return (
        f"The approximation is off for {objective.target.coordinate_name(int(worst))}: importance "
        f"weights move its mean by {shift[worst]:+.2f} standard deviations, and multiply its "
        f"spread by {np.exp(stretch[worst]):.2f}."
    )
