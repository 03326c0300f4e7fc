"""Simulation-based calibration (Talts et al., 2018; Modrák et al., 2023)."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from bayesjax.approximate.report import as_columns, labels
from bayesjax.arguments import in_range, seed_of, whole_number
from bayesjax.diagnostics import tables
from bayesjax.diagnostics.judged import Judged, warn_if_untrusted
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.evaluation.batches import fit_variants
from bayesjax.evaluation.predictive import model_target, require_simulable
from bayesjax.evaluation.replay import Replay, sites_of
from bayesjax.evaluation.streams import Arrays
from bayesjax.evaluation.uniformity import uniformity_p_values
from bayesjax.models.model import Model
from bayesjax.models.recording import map_points
from bayesjax.models.target import Target
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.many import FailedFit

LIKELIHOOD = "log likelihood"
NUM_BINS = 20
# Ranks among 99 draws take 100 values, which fill the bins evenly.
_RANKED_DRAWS = 99
# Over the data sets in a batch, whose draws are all in memory at once.
_COORDINATES_AT_ONCE = 5000
_MAX_FAILED_SHARE = 0.02
_ROWS_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Judged):
    """`converged` is false if some quantity's ranks are not uniform.

    Attributes:
        names: The quantities: each scalar parameter, and the log likelihood.
        ranks: How many of 99 posterior draws lie below the true value, (data set, quantity).
        p_values: Of each quantity's test of uniformity, before allowing for their number.
        num_doubtful: The fits that had not converged. Their ranks count like any other.
    """

    names: tuple[str, ...]
    ranks: np.ndarray
    p_values: np.ndarray
    false_alarm_rate: float
    num_doubtful: int
    verdict: Verdict

    @property
    def flagged(self) -> tuple[str, ...]:
        """The quantities whose ranks are not uniform, worst first."""
        return tuple(self.names[index] for index in _flag(self.p_values, self.false_alarm_rate))

    @property
    def counts(self) -> np.ndarray:
        """The histograms of the ranks, (quantity, 20)."""
        return _histograms(self.ranks)

    def __repr__(self) -> str:
        table = [["", "mean rank", "outer 10%", "p"]]
        for index in np.sort(np.argsort(self.p_values, stable=True)[:_ROWS_SHOWN]):
            mean, outer = _describe(self.ranks[:, index])
            cells = [f"{mean:.0%}", f"{outer:.0%}", f"{self.p_values[index]:.2g}"]
            table.append([self.names[index], *cells])
        headline = (
            f"{'Calibrated' if self.converged else 'Not calibrated'}: {len(self.names):,} "
            f"quantities on {len(self.ranks):,} data sets, at a false-alarm rate of "
            f"{self.false_alarm_rate:g}."
        )
        lines = [tables.as_text(table, ""), headline, *(f"- {text}" for text in self.problems)]
        return "\n".join(lines)


def calibrate(
    model: Model,
    *,
    data: Any = None,
    num_sets: int = 200,
    false_alarm_rate: float = 0.01,
    simulator: Model | None = None,
    sets_at_once: int | None = None,
    key: int | jax.Array = 0,
    **options: Any,
) -> Calibration:
    """Fits data sets drawn from the prior, and tests that the true values rank uniformly.

    Args:
        model: A `Model` with proper priors.
        data: As for `bj.sample`. Observed variables only lend their shapes, and are simulated.
        num_sets: The number of data sets. 200 reveal a bias of about 0.3 posterior deviations.
        false_alarm_rate: The most that a correct sampler fails, over all quantities together.
        simulator: A `Model` of the same variables to draw from, in place of `model`.
        sets_at_once: The size of a batch. By default as large as memory comfortably allows.
        key: An integer or a JAX key.
        options: For the fits, such as `num_draws`, `method` and `progress`.

    Warns:
        ConvergenceWarning: If the ranks are not uniform, or over 2% of the fits fail outright.
    """
    count = whole_number("num_sets", num_sets, NUM_BINS)
    rate = in_range("false_alarm_rate", false_alarm_rate, 1e-12, 0.5, "from 1e-12 to 0.5")
    template = model_target(model if simulator is None else simulator, data, "calibrate")
    model = model.target.source if isinstance(model, Fit) else model
    random = np.random.default_rng(seed_of(key))
    truths, observations = _simulate(template, count, int(random.integers(2**63)))
    ranker = _Ranker(template, truths, observations, random)
    if sets_at_once is None:
        sets_at_once = max(8, _COORDINATES_AT_ONCE // (template.dimension + 10))
    step = whole_number("sets_at_once", sets_at_once, 1)
    ranks, doubtful, failures = [], 0, []
    for start in range(0, count, step):
        part = {name: x[start : start + step] for name, x in observations.items()}
        fits = fit_variants(model, template, part, int(random.integers(2**63)), options)
        for index, fit in enumerate(fits, start):
            if isinstance(fit, FailedFit):
                failures.append(fit.problems[0])
            else:
                ranks.append(ranker.rank(index, fit))
                doubtful += not fit.converged
    names = (*labels({name: x.shape[1:] for name, x in truths.items()}), LIKELIHOOD)
    result = _judge(names, np.array(ranks), rate, doubtful, failures)
    return warn_if_untrusted(result)


def _simulate(template: Target, count: int, key: int) -> tuple[Arrays, Arrays]:
    sites = sites_of(template, "calibrate")
    require_simulable(template, "calibrate")
    if not template.observed:
        raise ModelError(
            "calibrate must know what is observed. Name those variables in `data`, with any valid "
            "values of the right shape."
        )
    names = [name for name, site in sites.items() if site.family]
    values = Replay(template, {}, (count,), names, key).values(names).whole()
    truths = {name: x for name, x in values.items() if not sites[name].observed}
    return truths, {name: values[name] for name in template.observed}


class _Ranker:
    """The likelihood is ranked too: it exposes a fit that ignores data, as parameters cannot."""

    def __init__(
        self, template: Target, truths: Arrays, observations: Arrays, random: np.random.Generator
    ) -> None:
        self.truths, self.observations, self.random = truths, observations, random
        first = {name: x[0] for name, x in (truths | observations).items()}
        self.replay = Replay(template, first, ())
        self.likelihood = self.replay.function(
            lambda _, values, laws: sum(laws[n].log_prob(values[n]).sum() for n in observations)
        )

    def rank(self, index: int, fit: Fit) -> np.ndarray:
        total = fit.stats["log_density"].size
        if total < _RANKED_DRAWS:
            raise ModelError(f"calibrate needs {_RANKED_DRAWS} draws a fit. Raise num_draws.")
        chosen, size = np.arange(_RANKED_DRAWS) * total // _RANKED_DRAWS, _RANKED_DRAWS + 1
        values = {}
        for name, truth in self.truths.items():
            draws = fit.named_draws.get(name)
            if draws is None or draws.shape[2:] != truth.shape[1:]:
                raise ModelError(f"The simulator's '{name}' has no like in the model. Match them.")
            pooled = draws.reshape(total, *truth.shape[1:])
            values[name] = np.concat([truth[index : index + 1], pooled[chosen]])
        data = {
            n: np.broadcast_to(x[index], (size, *x.shape[1:])) for n, x in self.observations.items()
        }
        points = replace(self.replay, kept=values | data, leading=(size,)).points()
        columns = as_columns(values | {LIKELIHOOD: map_points(self.likelihood, points)}, size)
        # Discrete values tie, and constants differ by rounding alone. Both take a random place.
        gaps = columns[1:] - columns[0]
        is_tied = np.abs(gaps) <= 1e-13 * np.abs(columns[0])
        return ((gaps < 0) & ~is_tied).sum(axis=0) + self.random.integers(is_tied.sum(axis=0) + 1)


def _judge(
    names: tuple[str, ...], ranks: np.ndarray, rate: float, doubtful: int, failures: list[str]
) -> Calibration:
    p_values = uniformity_p_values(_histograms(ranks))
    flagged = _flag(p_values, rate)
    faults: list[str] = []
    notes: list[str] = []
    if flagged:
        mean, outer = _describe(ranks[:, flagged[0]])
        more = f" {len(flagged)} quantities fail in all." * (len(flagged) > 1)
        faults.append(
            f"The ranks of '{names[flagged[0]]}' are not uniform (p = {p_values[flagged[0]]:.2g})."
            f" Their mean is {mean:.0%}, where under 50% means a posterior too high, and "
            f"{outer:.0%} lie in the outer 10%, where more means one too narrow.{more}"
        )
    total = len(ranks) + len(failures)
    if failures:
        (faults if len(failures) > _MAX_FAILED_SHARE * total else notes).append(
            f"{len(failures)} of {total} data sets could not be fitted, and are left out. Of the "
            f"first: {failures[0]}"
        )
    if doubtful:
        notes.append(f"{doubtful} of {total} fits had not converged. Their ranks are included.")
    return Calibration(
        names, ranks, p_values, rate, doubtful, Verdict(not faults, (*faults, *notes))
    )


def _flag(p_values: np.ndarray, rate: float) -> list[int]:
    """The false-alarm rate is split evenly, which holds however the quantities are related."""
    order = np.argsort(p_values, stable=True)
    return order[p_values[order] <= rate / len(p_values)].tolist()


def _histograms(ranks: np.ndarray) -> np.ndarray:
    bins = ranks.T * NUM_BINS // (_RANKED_DRAWS + 1)
    return np.array([np.bincount(row, minlength=NUM_BINS) for row in bins])


def _describe(ranks: np.ndarray) -> tuple[float, float]:
    """The mean rank as a share, and the share of ranks in the outer tenth."""
    shares = (ranks + 0.5) / (_RANKED_DRAWS + 1)
    return float(shares.mean()), float(np.mean(np.abs(shares - 0.5) > 0.45))
