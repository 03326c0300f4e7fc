"""Prior and posterior predictions, on the fitted inputs or on new ones."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.errors import ModelError
from bayesjax.evaluation import replay
from bayesjax.evaluation.replay import Replay, choose_names, sites_of
from bayesjax.evaluation.streams import Arrays, mean_and_variance
from bayesjax.models.data import data_name, describe_non_finite
from bayesjax.models.model import Model
from bayesjax.models.sites import Site
from bayesjax.models.target import Target, build_target
from bayesjax.sampling.fit import Fit

Names = str | Sequence[str]


class Moments(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray


def predict(
    fit: Fit,
    *,
    data: Any = None,
    key: int | jax.Array = 0,
    num_draws: int | None = None,
    redraw: Names = (),
) -> Arrays:
    """Posterior predictive draws, (chain, draw, ...), by name.

    Args:
        fit: Of a `Model`.
        data: New inputs, of any length, as a dict or a data frame. The result then also holds the
            derived quantities. Inputs that have no entry for each observation may be left out.
        key: An integer or a JAX key.
        num_draws: Use only this many evenly spaced draws of each chain.
        redraw: Variables to draw afresh given their parents, such as the effects of new groups.
            The others keep their posterior values.
    """
    run, _ = posterior_replay(fit, data, "predict", key, redraw, num_draws)
    derived = run.target.derived if data is not None or redraw else ()
    return run.values([*run.drawn, *derived]).whole()


def predictive_moments(
    fit: Fit, *, data: Any = None, key: int | jax.Array = 0, redraw: Names = ()
) -> dict[str, Moments]:
    """The mean and standard deviation of each prediction, with no array of draws.

    They come from the distributions' formulas, and so have less noise than those of `predict`.
    """
    run, names = posterior_replay(fit, data, "predictive_moments", key, redraw)
    means = run.moments(names, "mean")
    mean, between = mean_and_variance(means)
    within, _ = mean_and_variance(run.moments(names, "variance"))
    # An infinite variance has no finite sums to average.
    sds = means.unflatten(np.sqrt(between + np.where(np.isnan(within), np.inf, within)))
    return {name: Moments(x, sds[name]) for name, x in means.unflatten(mean).items()}


def prior_predict(
    model: Any, *, data: Any = None, key: int | jax.Array = 0, num_draws: int = 1000
) -> Arrays:
    """Draws of the parameters, derived quantities and outcomes from the prior: (1, draw, ...).

    `model` is a `Model` or a fit of one. An outcome in `data` only lends its shape.
    """
    count = whole_number("num_draws", num_draws, 1)
    if isinstance(model, Fit) and data is None:
        model.target.require_unchanged()
        target = model.target
    else:
        target = model_target(model, data, "prior_predict")
    sites = sites_of(target, "prior_predict")
    require_simulable(target, "prior_predict")
    drawn = [*(n for n, site in sites.items() if site.kind == "latent"), *replay.outcomes(sites)]
    return Replay(target, {}, (1, count), drawn, key).values([*drawn, *target.derived]).whole()


def model_target(model: Any, data: Any, feature: str) -> Target:
    """The checked Target of a `Model`, or of a fit's, which also supplies the default data."""
    if isinstance(model, Fit):
        sites_of(model.target, feature)
        model, data = model.target.source, replay.own_data(model.target) if data is None else data
    if not isinstance(model, Model):
        raise ModelError(f"{feature} takes a bj.Model or a fit of one, and got {model!r:.60}.")
    return build_target(model, data=_as_dict(model, data), gradient=False)


def require_simulable(target: Target, feature: str) -> None:
    if target.joint.draw_prior is None:
        raise ModelError(
            f"{feature} must draw from the prior, which a Flat distribution or a partly masked "
            "vector rules out. Give each variable a proper prior."
        )
    for site in target.sites:
        if site.kind == "factor":
            raise ModelError(
                f"{feature} cannot simulate the Factor '{site.name}'. Write it as a distribution."
            )


def posterior_replay(
    fit: Fit,
    data: Any,
    feature: str,
    key: Any = 0,
    redraw: Names = (),
    num_draws: int | None = None,
    *,
    is_scored: bool = False,
) -> tuple[Replay, list[str]]:
    """The model at the fit's draws, and its outcomes, which are drawn unless `is_scored`."""
    fitted = fitted_sites(fit, feature)
    random = [name for name, site in fitted.items() if site.family]
    asked, names = choose_names("redraw", redraw, random, "a variable"), replay.outcomes(fitted)
    if not names and (is_scored or not asked):
        raise ModelError(
            f"{feature} needs an observed variable, and the fit has none. A Factor has no draws."
        )
    target = fit.target if data is None else _target_for(fit.target, data, names, is_scored)
    sites = sites_of(target, feature)
    absent = [name for name, site in fitted.items() if site.observed and not sites[name].observed]
    roots = [*asked, *absent, *([] if is_scored else names)]
    below = replay.descendants(sites, roots)
    drawn = [n for n, s in sites.items() if n in roots or (n in below and s.kind == "latent")]
    kept = {}
    for name, site in sites.items():
        if site.block and name not in drawn and (site.kind == "latent" or data is None):
            _require_same_shape(site, fitted[name])
            kept[site.block] = _draws_of(fit, site.block, num_draws)
        elif site.num_imputed and site.event_shape and name not in drawn:
            raise ModelError(f"The new '{name}' has masked entries in its vectors. Fill them in.")
    leading = _spaced(fit.stats["log_density"], num_draws).shape
    return Replay(target, kept, leading, drawn, key), names


def fitted_sites(fit: Any, feature: str) -> dict[str, Site]:
    if not isinstance(fit, Fit):
        raise ModelError(f"{feature} takes the result of bj.sample, and got {fit!r:.60}.")
    sites = sites_of(fit.target, feature)
    fit.target.require_unchanged()
    return sites


def _target_for(fitted: Target, data: Any, names: list[str], is_scored: bool) -> Target:
    """The model on new data, checked like any other, so that a bad index is an error."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise ModelError(f"`data` is a {type(data).__name__}. Pass a dict or a data frame.")
    old, new = replay.own_data(fitted), _as_dict(fitted.source, data)
    lengths = {old[name].shape[:1] for name in names} - {()}
    for name in old.keys() - new.keys() - set(names):
        if not any(np.shape(leaf)[:1] in lengths for leaf in jax.tree.leaves(old[name])):
            new[name] = old[name]
        elif name not in fitted.source.nodes:
            raise ModelError(
                f"The new `data` lack '{name}', which had an entry for each observation. Add it."
            )
    if is_scored and new.keys().isdisjoint(names):
        raise ModelError(f"The new `data` lack '{names[0]}', so there is nothing to score. Add it.")
    for name in () if is_scored else new.keys() & names:
        new[name] = np.ma.array(np.zeros(np.shape(new[name])), mask=True)
    target = build_target(fitted.source, data=new, dtype=fitted.dtype, gradient=False)
    _require_no_new_gaps(target, fitted)
    return target


def _require_no_new_gaps(target: Target, fitted: Target) -> None:
    """A model that was fitted with NaN in an input knows how to step around it."""
    for path, array in target.numbers.arrays.items():
        gap = describe_non_finite(data_name(path), array)
        if gap and np.isfinite(fitted.numbers.arrays.get(path, 0)).all():
            raise ModelError(f"The new {gap}. Fill in or drop those entries.")


def _as_dict(model: Model, data: Any) -> Any:
    """The columns of a frame that the model reads."""
    if not hasattr(data, "columns"):
        return dict(data) if isinstance(data, Mapping) else data
    wanted = {*model.nodes, *(name for node in model.nodes.values() for name in node.inputs)}
    return {name: data[name] for name in data.columns if name in wanted}


def _require_same_shape(site: Site, fitted: Site) -> None:
    if site.shape != fitted.shape:
        raise ModelError(
            f"The new data give '{site.name}' shape {site.shape}, and it was fitted with shape "
            f"{fitted.shape}. To keep its posterior, fix its size, for example by passing the "
            f"number of groups in `data`. For new groups or rows, pass redraw='{site.name}'."
        )


def _draws_of(fit: Fit, name: str, num_draws: int | None) -> np.ndarray:
    if name not in fit.named_draws:
        raise ModelError(f"This needs the draws of '{name}', which keep= left out. Keep them.")
    return _spaced(fit.named_draws[name], num_draws)


def _spaced(draws: np.ndarray, num_draws: int | None) -> np.ndarray:
    total = draws.shape[1]
    if num_draws is None:
        return draws
    if whole_number("num_draws", num_draws, 1) > total:
        raise ModelError(f"num_draws is {num_draws}, and each chain has {total}. Ask for fewer.")
    return draws[:, np.arange(num_draws) * total // num_draws]
