"""A fit as the groups that ArviZ reads."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesjax import evaluation
from bayesjax.errors import ModelError
from bayesjax.evaluation import replay
from bayesjax.extras import require
from bayesjax.models.model import Model
from bayesjax.sampling.fit import Fit
from bayesjax.trees import display_name

Arrays = dict[str, np.ndarray]

_LARGE = ("log_likelihood", "posterior_predictive", "prior", "prior_predictive")
_DRAWN = ("posterior", "sample_stats", *_LARGE)
_STAT_NAMES = {"log_density": "lp", "acceptance": "acceptance_rate", "num_steps": "n_steps"}
_PRIOR_DRAWS = 500
_MOST_BYTES_UNASKED = 1e9


def to_arviz(
    fit: Fit,
    dims: Mapping[str, Any] | None,
    coords: Mapping[str, Any] | None,
    groups: str | Sequence[str] | None,
    key: Any,
) -> Any:
    arviz, xarray = require("arviz", "to_arviz"), require("xarray", "to_arviz")
    makers = _makers(fit, key)
    if groups is None:
        chosen = _affordable(fit, list(makers))
    else:
        chosen = replay.choose_names("groups", groups, makers, "a group that this fit can give")
    contents = {group: arrays for group in chosen if (arrays := makers[group]())}
    known = [*fit.named_draws, *_data_of(fit), *(n for named in contents.values() for n in named)]
    observed = fit.target.observed if fit.has_model else {}
    if fit.has_model:
        dims, coords = _with_own_labels(fit.target.joint, known, dims, coords)
    axes = _Axes(dims, coords, known, [n for n, x in observed.items() if np.ma.is_masked(x)])
    if fit.has_model:
        axes.fall_back_on(fit.target.joint.dims, fit.target.joint.coords)
    attributes = {"inference_library": "bayesjax", "sample_dims": ["chain", "draw"]}
    datasets = {}
    for group, arrays in contents.items():
        variables, labels = axes.label(group, arrays)
        datasets[group] = xarray.Dataset(variables, labels, attributes if group in _DRAWN else {})
    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xarray.DataTree.from_dict(datasets)


def _with_own_labels(joint: Any, known: list[str], dims: Any, coords: Any) -> tuple[Any, Any]:
    """The model's own `dims` and `coords`, under those that the caller gave."""
    if not (isinstance(dims, Mapping | None) and isinstance(coords, Mapping | None)):
        return dims, coords
    own = {name: axes for name, axes in joint.dims.items() if name in known}
    used = {axis for name, axes in own.items() if name not in (dims or {}) for axis in axes}
    labels = {axis: x for axis, x in joint.coords.items() if axis in used}
    return own | dict(dims or {}), labels | dict(coords or {})


def _makers(fit: Fit, key: Any) -> dict[str, Callable[[], Arrays]]:
    """How to compute each group that this fit can give."""
    makers: dict[str, Callable[[], Arrays]] = {
        "posterior": lambda: fit.named_draws,
        "sample_stats": lambda: {_STAT_NAMES.get(name, name): x for name, x in fit.stats.items()},
    }
    if not fit.has_model:
        return makers
    target, data = fit.target, _data_of(fit)
    makers["observed_data"] = lambda: {name: data[name] for name in target.observed}
    makers["constant_data"] = lambda: {n: x for n, x in data.items() if n not in target.observed}
    if target.pointwise is not None and fit.is_whole:
        makers["log_likelihood"] = lambda: evaluation.log_likelihood(fit)
    if not isinstance(target.source, Model):
        return makers
    sites = replay.sites_of(target, "to_arviz")
    names = replay.outcomes(sites)
    if names and all(site.block in fit.named_draws for site in target.sites if site.block):
        makers["posterior_predictive"] = lambda: evaluation.predict(fit, key=key)
    if target.joint.draw_prior and all(site.kind != "factor" for site in target.sites):
        prior = functools.cache(
            lambda: evaluation.prior_predict(fit, key=key, num_draws=_PRIOR_DRAWS)
        )
        makers["prior"] = lambda: {name: x for name, x in prior().items() if name not in names}
        makers["prior_predictive"] = lambda: {name: prior()[name] for name in names}
    return makers


def _data_of(fit: Fit) -> Arrays:
    """The numbers in the data, with NaN for masked ones."""
    if not fit.has_model:
        return {}
    observed, numbers = fit.target.observed, fit.target.numbers.arrays.items()
    inputs = {display_name(p, "data"): x for p, x in numbers if not p or p[0] not in observed}
    return {
        name: np.ma.filled(x.astype(float), np.nan) if np.ma.is_masked(x) else np.array(x)
        for name, x in (inputs | observed).items()
    }


def _affordable(fit: Fit, groups: list[str]) -> list[str]:
    size = sum(x.size for x in fit.target.observed.values()) if fit.has_model else 0
    needed = 8 * size * fit.stats["log_density"].size
    if needed <= _MOST_BYTES_UNASKED:
        return groups
    large = [group for group in groups if group in _LARGE]
    warnings.warn(
        f"to_arviz left out {', '.join(large)}: a value for every draw and observation takes "
        f"{needed / 1e9:,.1f} GB. Ask for them with groups=. bj.loo(fit) needs none of them.",
        stacklevel=4,
    )
    return [group for group in groups if group not in large]


class _Axes:
    """The user's names and labels for axes, checked against each array."""

    def __init__(self, dims: Any, coords: Any, known: list[str], masked: list[str]) -> None:
        self.masked = masked
        for argument, value in (("dims", dims), ("coords", coords)):
            if not isinstance(value, Mapping | None):
                raise ModelError(f"`{argument}` is {value!r:.60}; it must be a dict.")
        replay.choose_names("dims", dims or {}, known, "a variable or an entry of the data")
        self.dims = {n: [x] if isinstance(x, str) else list(x) for n, x in (dims or {}).items()}
        self.coords = {name: np.asarray(x) for name, x in (coords or {}).items()}
        used = [axis for axes in self.dims.values() for axis in axes]
        used += [f"{name}_dim_{axis}" for name in known for axis in range(8)]
        replay.choose_names("coords", self.coords, used, "an axis in `dims`")

    def fall_back_on(self, dims: Mapping[str, Any], coords: Mapping[str, Any]) -> None:
        """Those that the model itself holds, as a PyMC model does."""
        self.dims = {**dims, **self.dims}
        self.coords = {name: np.asarray(x) for name, x in coords.items()} | self.coords

    def label(self, group: str, arrays: Arrays) -> tuple[dict[str, Any], Arrays]:
        leading = ["chain", "draw"] if group in _DRAWN else []
        variables: dict[str, Any] = {}
        coords: Arrays = {}
        for name, x in arrays.items():
            axes = leading + self._axes_of(group, name, x.shape[len(leading) :])
            for axis, size in zip(axes, x.shape, strict=True):
                labels = coords.setdefault(axis, self.coords.get(axis, np.arange(size)))
                if labels.shape != (size,):
                    raise ModelError(
                        f"Axis '{axis}' of '{name}' has length {size}, but `coords` or another "
                        f"variable gives it {labels.size}. Check `dims` and `coords`."
                    )
            # A DataTree reads a slash as a path, so the look-alike U+2215 stands in for it.
            variables[_without_slash(name)] = ([*map(_without_slash, axes)], x)
        coords = {_without_slash(axis): labels for axis, labels in coords.items()}
        for name in variables.keys() & coords.keys():
            if group != "constant_data":
                raise ModelError(f"'{name}' names both a variable and an axis. Rename one.")
            variables[f"{name}_data"] = variables.pop(name)
        return variables, coords

    def _axes_of(self, group: str, name: str, shape: tuple[int, ...]) -> list[str]:
        if group == "log_likelihood" and name in self.masked:
            return [f"{name}_seen"]
        if name not in self.dims or group == "sample_stats":
            return [f"{name}_dim_{axis}" for axis in range(len(shape))]
        axes = self.dims[name]
        if group == "log_likelihood":
            return axes[: len(shape)]
        if len(axes) != len(shape) or len(set(axes)) < len(axes):
            raise ModelError(
                f"`dims` gives '{name}' the axes {axes}, and it has shape {shape}. Give each axis "
                "its own name, leaving out chain and draw."
            )
        return axes


def _without_slash(name: str) -> str:
    return name.replace("/", "\u2215")
