"""Gaussian variational inference, mean-field or full-rank."""

from typing import Any

import jax
import numpy as np

from bayesjax.approximate import report
from bayesjax.approximate.ascent import Ascent, settle
from bayesjax.approximate.gaussian import Approximation, count_draws
from bayesjax.approximate.objective import Objective
from bayesjax.approximate.opening import opening
from bayesjax.arguments import in_range, seed_of, whole_number
from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import warn_if_untrusted
from bayesjax.errors import ModelError, citing
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target

_FAMILIES = ("auto", "mean_field", "full_rank")
_FULL_RANK_BY_DEFAULT, _MAX_FULL_RANK = 200, 1000
_MOST_UNDERSTATEMENT = 1.25


def variational(
    model: Any,
    init: PyTree = None,
    *,
    data: Any = None,
    key: int | jax.Array = 0,
    constraints: Any = None,
    family: str = "auto",
    num_draws: int = 4000,
    tolerance: float = 0.02,
    max_steps: int = 10_000,
    check: bool = True,
) -> Approximation:
    """The normal on the unconstrained scale that maximises the ELBO. Nothing needs tuning.

    Args:
        model: A `Model`, or `logdensity(params)`, or `logdensity(params, data)`.
        init: Where to start, on the natural scale. A `Model` needs none.
        data: Any pytree. New data of the same shapes reuse the compiled programs.
        key: An integer or a JAX key. The same key repeats the fit.
        constraints: Entries of `bj.constraints`, in the structure of `init`.
        family: "full_rank", or "mean_field" for independent coordinates, which understates the
            spread of correlated ones. "auto" is full rank up to 200 dimensions.
        num_draws: How many draws the result holds.
        tolerance: Stop when the error of the fitted means and spreads, in standard deviations, is
            about this at worst and half of it in root mean square.
        max_steps: Give up after about this many steps, of 16 gradients each.
        check: Weigh 1000 draws against the posterior now, and warn if they fit it badly. If
            false, that is done on first use of `converged`, `problems`, `elbo` or `k_hat`.

    Raises:
        ModelError: If the input cannot be used, or the posterior is improper.

    Warns:
        ConvergenceWarning: If the fit did not settle, or the posterior is far from it or has
            several peaks.
    """
    seed = np.random.SeedSequence(seed_of(key))
    tolerance = in_range("tolerance", tolerance, 1e-12, 1, "a number above 0 and at most 1")
    max_steps = whole_number("max_steps", max_steps, 1)
    target = build_target(model, init, data=data, constraints=constraints)
    report.refuse_discrete(target, "variational")
    num_draws = count_draws(num_draws, target.dimension)
    result = maximise_elbo(Objective(target), seed, family, num_draws, tolerance, max_steps)
    if check:
        warn_if_untrusted(result)
    return result


def maximise_elbo(
    objective: Objective,
    seed: np.random.SeedSequence,
    family: str,
    num_draws: int,
    tolerance: float,
    max_steps: int,
) -> Approximation:
    target = objective.target
    family = _choose_family(family, target.dimension)
    for_fit, for_draws = seed.spawn(2)
    generator = np.random.default_rng(for_fit)
    with computing_in(target.dtype), np.errstate(all="ignore"), citing(target.warnings):
        start, of_peaks = opening(objective, generator)
        ascent = Ascent(objective, start, family, generator)
        gaussian, faults = settle(ascent, tolerance, max_steps)
    faults = (*of_peaks, *faults, *_neglected_correlation(ascent))
    return Approximation(family, target, gaussian, objective, None, faults, for_draws, num_draws)


def _neglected_correlation(ascent: Ascent) -> tuple[str, ...]:
    """Importance weights often miss this, since the draws never reach the neglected mass."""
    ratios = ascent.understatement
    if ratios is None or ratios.max() <= _MOST_UNDERSTATEMENT:
        return ()
    names = ascent.objective.names(np.where(ratios > _MOST_UNDERSTATEMENT, ratios, 0))
    return (
        f"The posterior is correlated, so a mean-field fit makes the spread of {names} up to "
        f'{ratios.max():.3g} times too narrow. Use family="full_rank" or bj.laplace.',
    )


def _choose_family(family: str, dimension: int) -> str:
    if not (isinstance(family, str) and family in _FAMILIES):
        raise ModelError(f"family is {family!r}; choose one of {', '.join(map(repr, _FAMILIES))}.")
    if family == "full_rank" and dimension > _MAX_FULL_RANK:
        raise ModelError(
            f'family="full_rank" is limited to {_MAX_FULL_RANK:,} dimensions, and the model has '
            f'{dimension:,}. Use family="mean_field" or bj.sample.'
        )
    if family == "auto":
        return "full_rank" if dimension <= _FULL_RANK_BY_DEFAULT else "mean_field"
    return family
