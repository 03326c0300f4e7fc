"""Fits of one Model to variants of one data set, from one trace and one compiled program."""

from typing import Any

import numpy as np

from bayesjax.errors import ModelError
from bayesjax.evaluation.replay import own_data
from bayesjax.evaluation.streams import Arrays
from bayesjax.models.target import Target, build_targets
from bayesjax.sampling.fit import Fit, judge_fits
from bayesjax.sampling.length import Length
from bayesjax.sampling.many import UNREACHED, FailedFit, fit_each
from bayesjax.sampling.methods import find_method
from bayesjax.trees import map_leaves

_OPTIONS = ["num_draws", "num_chains", "num_warmup", "method", "metric", "target_acceptance"]
_OPTIONS += ["thin", "until_ess", "max_draws", "num_devices", "progress"]


def fit_variants(
    model: Any, template: Target, changed: Arrays, key: Any, options: dict[str, Any]
) -> list[Fit | FailedFit]:
    """A fit for each entry of the leading axis of `changed`, with the template's other data."""
    for name in options.keys() - set(_OPTIONS):
        raise ModelError(f"There is no option {name!r} here. Choose from {', '.join(_OPTIONS)}.")
    options, count = dict(options), len(next(iter(changed.values())))
    length = Length.checked(
        options.pop("num_draws", 1000),
        options.pop("until_ess", None),
        options.pop("max_draws", None),
    )

    def repeated(_: Any, leaf: Any) -> Any:
        if not isinstance(leaf, np.ndarray) or not leaf.ndim:
            return leaf
        if isinstance(leaf, np.ma.MaskedArray):
            return np.ma.stack([leaf] * count)
        return np.broadcast_to(leaf, (count, *leaf.shape))

    common = {name: x for name, x in own_data(template).items() if name not in changed}
    targets = build_targets(
        model,
        data=map_leaves(repeated, common) | changed,
        dtype=template.dtype,
        gradient=find_method(options.get("method", "auto")).needs_gradient,
    )
    fits = fit_each(targets, key, length, **options)
    # A batch returns what it has at Ctrl-C, and part of one would give a wrong score.
    if any(isinstance(fit, FailedFit) and UNREACHED in fit.problems for fit in fits):
        raise KeyboardInterrupt
    judge_fits([fit for fit in fits if isinstance(fit, Fit)])
    return fits
