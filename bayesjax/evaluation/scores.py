"""What every criterion returns."""

import math
from dataclasses import dataclass

import numpy as np

from bayesjax.diagnostics.judged import Judged
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.evaluation.likelihoods import Terms
from bayesjax.evaluation.streams import Stream
from bayesjax.trees import entry_name

_LISTED = 5


@dataclass(frozen=True, eq=False, repr=False)
class Score(Judged):
    """One model's score, on two scales: a higher `elpd` is better, and so is a lower `deviance`.

    Attributes:
        method: Such as "loo".
        elpd: The expected log predictive density, summed over the observations. For BIC it
            approximates the log evidence instead.
        penalty: The effective number of parameters. For BIC, their number times log(n) / 2.
        pointwise: Each observation's share of `elpd`; flat if several variables are observed.
            None for AIC, BIC and DIC.
        k_hat: For LOO, the Pareto shape of each observation's weights.
    """

    method: str
    elpd: float
    penalty: float
    verdict: Verdict
    pointwise: np.ndarray | None = None
    k_hat: np.ndarray | None = None
    _observations: str | None = None

    @property
    def deviance(self) -> float:
        """-2 elpd, the scale on which AIC, BIC, DIC and WAIC are quoted."""
        return -2 * self.elpd

    @property
    def se(self) -> float:
        """The standard error of `elpd` over data sets of this size, or NaN."""
        return math.nan if self.pointwise is None else error_of_sum(self.pointwise)

    def __repr__(self) -> str:
        size = "" if self.pointwise is None else f" of {self.pointwise.size:,} observations"
        error = "" if math.isnan(self.se) else f" (se {self.se:.2f})"
        penalty = "" if math.isnan(self.penalty) else f", penalty {self.penalty:.2f}"
        shape = "" if self.k_hat is None else f", largest k-hat {self.k_hat.max():.2f}"
        headline = (
            f"{self.method.upper()}{size}: elpd {self.elpd:.2f}{error}, deviance "
            f"{self.deviance:.2f}{penalty}{shape}"
        )
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])


def pointwise_score(
    method: str,
    terms: Terms,
    elpd: np.ndarray,
    penalty: float,
    faults: list[str],
    k_hat: np.ndarray | None = None,
) -> Score:
    """A score from flat values, which take the shape of a lone observed variable."""
    shapes = list(terms.stream.shapes.values())
    shape = shapes[0] if len(shapes) == 1 else elpd.shape
    problems = (*terms.faults, *faults)
    return Score(
        method,
        float(elpd.sum()),
        float(penalty),
        Verdict(not problems, problems),
        elpd.reshape(shape),
        None if k_hat is None else k_hat.reshape(shape),
        terms.observations,
    )


def error_of_sum(values: np.ndarray) -> float:
    """As in ArviZ, the variance has the number of values as its divisor."""
    is_known = values.size > 1 and np.isfinite(values).all()
    return math.sqrt(values.size * values.var()) if is_known else math.nan


def name_entries(stream: Stream, is_named: np.ndarray) -> str:
    """Such as "2 of 8 observations (y[0], y[3])"."""
    labels = [
        entry_name(name, index)
        for name, mask in stream.unflatten(is_named).items()
        for index in np.argwhere(mask)[:_LISTED]
    ]
    count = int(is_named.sum())
    listed = ", ".join(labels[:_LISTED]) + ", ..." * (count > _LISTED)
    return f"{count:,} of {is_named.size:,} observations ({listed})"


def require_usable(feature: str, stream: Stream, is_bad: np.ndarray) -> None:
    if is_bad.any():
        raise ModelError(
            f"{feature}: the log likelihood is NaN or infinite at some draw for "
            f"{name_entries(stream, is_bad)}. Check those data and the parameters they meet."
        )
