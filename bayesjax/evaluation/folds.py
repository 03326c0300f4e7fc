"""K-fold cross-validation. A fold is a mask, and so all folds share one compiled program."""

import math
from typing import Any

import jax
import numpy as np

from bayesjax.arguments import seed_of, whole_number
from bayesjax.diagnostics.judged import warn_if_untrusted
from bayesjax.errors import ModelError
from bayesjax.evaluation import replay
from bayesjax.evaluation.batches import fit_variants
from bayesjax.evaluation.likelihoods import Terms, digest, seen_entries
from bayesjax.evaluation.pointwise import log_mean_density
from bayesjax.evaluation.predictive import Names, model_target
from bayesjax.evaluation.scores import Score, pointwise_score
from bayesjax.evaluation.streams import Arrays, Stream
from bayesjax.models.sites import Site
from bayesjax.models.target import Target
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.many import FailedFit

_UNSEEN = -1


def kfold(
    model: Any,
    *,
    data: Any = None,
    folds: Any = 10,
    observed: Names | None = None,
    key: int | jax.Array = 0,
    **options: Any,
) -> Score:
    """Scores each fold of the observations under a fit to the others.

    Args:
        model: A `Model`, or a fit of one, which then supplies the data.
        data: As for `bj.sample`.
        folds: Their number, or a label for each observation or row, to hold out whole groups.
        observed: The outcomes to split. By default, all.
        key: Draws the folds and runs the fits. The same key gives any model the same folds.
        options: For the fits, such as `num_draws`, `method` and `progress`.

    Warns:
        ConvergenceWarning: If the fit of a fold cannot be trusted.
    """
    if isinstance(model, Fit) and data is None:
        target = model.target
        target.require_unchanged()
    else:
        target = model_target(model, data, "kfold")
    sites = replay.sites_of(target, "kfold")
    known = replay.outcomes(sites)
    names = replay.choose_names(
        "observed", known if observed is None else observed, known, "an outcome"
    )
    if not names:
        raise ModelError("kfold needs an observed variable to split. Name one in `data`.")
    labels = {name: _label(sites[name], target.observed[name], folds, key) for name in names}
    present = np.setdiff1d(np.concat([x.ravel() for x in labels.values()]), [_UNSEEN])
    if len(present) < 2:
        raise ModelError(
            f"`folds` makes {len(present)} fold of the data. It must make two or more."
        )
    masked = {name: _hold_out(target.observed[name], labels[name], present) for name in names}
    fits = fit_variants(target.source, target, masked, key, options)
    score = _score(target, labels, dict(zip(present.tolist(), fits, strict=True)))
    return warn_if_untrusted(score)


def _label(site: Site, values: np.ndarray, folds: Any, key: Any) -> np.ndarray:
    """The fold of each of the variable's terms."""
    shape = site.shape[: len(site.shape) - len(site.event_shape)]
    seen = seen_entries(values, shape)
    seen = np.arange(math.prod(shape)) if seen is None else seen
    labels = np.full(math.prod(shape), _UNSEEN)
    if np.ndim(folds):
        labels[seen] = _read_labels(np.asarray(folds), site.name, shape)[seen]
        return labels.reshape(shape)
    if whole_number("folds", folds, 2) > len(seen):
        raise ModelError(
            f"folds is {folds}, and '{site.name}' has {len(seen)} observations. Ask for fewer."
        )
    order = np.random.default_rng(seed_of(key)).permutation(len(seen))
    labels[seen] = order % folds
    return labels.reshape(shape)


def _read_labels(given: np.ndarray, name: str, shape: tuple[int, ...]) -> np.ndarray:
    if given.shape != shape[: given.ndim]:
        raise ModelError(
            f"`folds` has shape {given.shape}, and '{name}' has observations of shape {shape}. "
            "Pass a label for each observation or row, or the number of folds."
        )
    codes = np.unique(given.astype(str) if given.dtype == object else given, return_inverse=True)[1]
    return np.repeat(codes.ravel(), math.prod(shape[given.ndim :]))


def _hold_out(values: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    shape = (len(folds), *values.shape)
    is_held = np.equal.outer(folds, labels)
    is_held = is_held.reshape(is_held.shape + (1,) * (values.ndim - labels.ndim))
    mask = is_held | np.ma.getmaskarray(values)
    return np.ma.array(np.broadcast_to(np.ma.getdata(values), shape), mask=mask)


def _score(target: Target, labels: Arrays, fits: dict[int, Fit | FailedFit]) -> Score:
    flat = np.concat([x.ravel() for x in labels.values()])
    elpd, faults = np.zeros(len(flat)), []
    seen = {name: seen_entries(target.observed[name], x.shape) for name, x in labels.items()}
    for fold, fit in fits.items():
        if isinstance(fit, FailedFit):
            raise ModelError(f"Fold {fold} could not be fitted. {fit.error}")
        if not fit.converged:
            faults.append(f"The fit without fold {fold} cannot be trusted. {fit.problems[0]}")
        every = _terms_of(fit, target, list(labels))
        held = every.restricted({name: np.flatnonzero(x == fold) for name, x in labels.items()})
        elpd[flat == fold] = log_mean_density(held)
    terms = Terms(every.restricted(seen), digest([target.observed[name] for name in labels]))
    if len(faults) > 1:
        faults = [f"{faults[0]} The same goes for {len(faults) - 1} more of {len(fits)} folds."]
    return pointwise_score("kfold", terms, elpd[flat != _UNSEEN], math.nan, faults)


def _terms_of(fit: Fit, target: Target, names: list[str]) -> Stream:
    """The terms of all the data, at the draws of a fit to some."""
    blocks = [site.block for site in target.sites if site.block and site.name not in names]
    kept = {block: fit.named_draws[block] for block in blocks}
    return replay.Replay(target, kept, fit.stats["log_density"].shape).terms(names)
