"""Several models of the same observations, ranked and weighted."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesjax.diagnostics import tables
from bayesjax.diagnostics.inputs import as_real_array
from bayesjax.diagnostics.judged import Judged
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.evaluation.folds import kfold
from bayesjax.evaluation.plug_in import aic, bic, dic
from bayesjax.evaluation.pointwise import loo, waic
from bayesjax.evaluation.scores import Score, error_of_sum
from bayesjax.trees import suggest_name

_METHODS: dict[str, Callable[[Any], Score]] = {
    method.__name__: method for method in (loo, waic, kfold, aic, bic, dic)
}
_COLUMNS = ("elpd", "se", "difference", "difference_se", "penalty", "deviance", "weight")
_BARRIERS = np.logspace(0, -11, 12)
_MAX_NEWTON_STEPS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Judged):
    """A table with the best model first. Read it with `table["name", "weight"]`.

    `difference` is the elpd less the best, and `difference_se` its standard error, from the
    paired terms. `weight` is the stacking weight.
    """

    scores: dict[str, Score]
    values: np.ndarray
    verdict: Verdict
    columns: tuple[str, ...] = _COLUMNS

    @property
    def rows(self) -> tuple[str, ...]:
        return tuple(self.scores)

    @property
    def weights(self) -> dict[str, float]:
        return dict(zip(self.rows, self.column("weight").tolist(), strict=True))

    def column(self, name: str) -> np.ndarray:
        return self.values[:, _position(name, self.columns)]

    def to_frame(self) -> Any:
        return tables.as_frame(self.rows, self.columns, self.values)

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        if isinstance(key, tuple):
            return float(self.column(key[1])[_position(key[0], self.rows)])
        values = self.values[_position(key, self.rows)].tolist()
        return dict(zip(self.columns, values, strict=True))

    def __repr__(self) -> str:
        return tables.as_text(*self._table())

    def _repr_html_(self) -> str:
        return tables.as_html(*self._table())

    def _table(self) -> tuple[tables.Table, str]:
        table = [[self.scores[self.rows[0]].method, *self.columns]]
        for name, values in zip(self.rows, self.values.tolist(), strict=True):
            table.append([name, *("-" if math.isnan(x) else f"{x:z.2f}" for x in values)])
        return table, "\n".join(f"- {problem}" for problem in self.problems)


def compare(models: Mapping[str, Any] | Sequence[Any], method: str = "loo") -> Comparison:
    """Ranks named fits, pointwise log likelihoods or scores, on the same observations.

    `method` is "loo", "waic", "kfold", "aic", "bic" or "dic", for those not yet scored. The last
    three give no standard errors and no weights.
    """
    if not isinstance(method, str) or method not in _METHODS:
        raise ModelError(f"method is {method!r}. Choose from {', '.join(_METHODS)}.")
    if isinstance(models, list | tuple):
        models = {f"model {index}": model for index, model in enumerate(models)}
    if not isinstance(models, Mapping) or not models:
        raise ModelError(f"compare got {models!r:.60}. Pass a dict, such as {{'line': fit, ...}}.")
    scores = {str(n): x if isinstance(x, Score) else _METHODS[method](x) for n, x in models.items()}
    _require_comparable(scores)
    scores = dict(sorted(scores.items(), key=lambda item: -item[1].elpd))
    best, unknown = next(iter(scores.values())), np.full(len(scores), np.nan)
    errors, weights = unknown, unknown
    if best.pointwise is not None:
        terms = np.stack([np.asarray(score.pointwise).ravel() for score in scores.values()])
        weights = stacking_weights(terms)
        with np.errstate(invalid="ignore"):
            errors = np.array([error_of_sum(row - terms[0]) for row in terms])
    values = [
        [s.elpd, s.se, s.elpd - best.elpd, error, s.penalty, s.deviance, weight]
        for s, error, weight in zip(scores.values(), errors, weights, strict=True)
    ]
    faults = tuple(f"{n}: {s.problems[0]}" for n, s in scores.items() if not s.converged)
    return Comparison(scores, np.array(values), Verdict(not faults, faults))


def stacking_weights(pointwise: Any) -> np.ndarray:
    """The mixture of models with the best summed score, from elpds (model, observation).

    Models that predict alike share their weight equally (Yao et al., 2018).
    """
    terms = np.asarray(as_real_array(pointwise, "stacking_weights: pointwise"), float)
    if terms.ndim != 2 or not terms.size or not np.isfinite(terms.max(axis=0)).all():
        raise ModelError(
            f"Stacking got terms of shape {terms.shape}. It needs (model, observation) with no "
            "NaN, and for each observation a model that finds it possible."
        )
    densities = np.exp(terms - terms.max(axis=0))
    weights = np.full(len(terms), 1 / len(terms))
    # Newton's method in relative changes, under a fading barrier. The optimum sums to one unaided.
    for barrier in _BARRIERS:
        for _ in range(_MAX_NEWTON_STEPS):
            shares = densities * weights[:, None] / (weights @ densities)
            curvature = shares @ shares.T / terms.shape[1] + barrier * np.eye(len(terms))
            slope = shares.mean(axis=1) + barrier - weights
            step = np.linalg.solve(curvature, slope)
            weights = weights * (1 + step / max(1, 2 * np.abs(step).max()))
            if np.abs(step).max() < 1e-4:
                break
    return weights / weights.sum()


def _require_comparable(scores: dict[str, Score]) -> None:
    remedies = (
        (lambda s: s.method, "were scored by different methods", "Use one for all"),
        (lambda s: np.size(s.pointwise), "have different numbers of observations", None),
        (lambda s: s._observations, "were scored on different observations", None),
    )
    for read, fault, remedy in remedies:
        names = {read(score): name for name, score in scores.items() if read(score) is not None}
        if len(names) > 1:
            first, second, *_ = names.values()
            usual = "Fit the same outcomes, in the same order and units, or choose with observed="
            raise ModelError(f"'{first}' and '{second}' {fault}. {remedy or usual}.")


def _position(name: str, known: tuple[str, ...]) -> int:
    if name not in known:
        raise KeyError(f"The table has no {name!r}. {suggest_name(name, known)}")
    return known.index(name)
