"""Laplace's approximation: the normal that matches the posterior's mode and curvature."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayesjax.approximate import report
from bayesjax.approximate.gaussian import Approximation, Gaussian, count_draws
from bayesjax.approximate.mode import MAX_DENSE
from bayesjax.approximate.objective import Objective
from bayesjax.approximate.peaks import Peaks, find_peaks
from bayesjax.approximate.variational import maximise_elbo
from bayesjax.arguments import seed_of
from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import warn_if_untrusted
from bayesjax.errors import ModelError, citing
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target


def laplace(
    model: Any,
    init: PyTree = None,
    *,
    data: Any = None,
    key: int | jax.Array = 0,
    constraints: Any = None,
    starts: PyTree = None,
    num_draws: int = 4000,
    check: bool = True,
) -> Approximation:
    """A normal approximation at the mode, with the log evidence.

    It is made on the unconstrained scale with the Jacobian included, so draws respect their
    constraints and the centre is not the MAP. The evidence needs a normalised, proper prior.
    Where there is no smooth mode, as in a centred hierarchy, a variational fit stands in.

    Args:
        model: A `Model`, or `logdensity(params)`, or `logdensity(params, data)`.
        init: Where to start, on the natural scale. A `Model` needs none.
        data: Any pytree. New data of the same shapes reuse the compiled program.
        key: An integer or a JAX key, for the draws. The mode and the evidence ignore it.
        constraints: Entries of `bj.constraints`, in the structure of `init`.
        starts: In place of `init`, several starts along a leading axis. The best end is kept,
            and no other peak is looked for.
        num_draws: How many draws the result holds.
        check: Weigh 1000 draws against the posterior now, and warn if they fit it badly. If
            false, that is done on first use of `converged`, `problems` or `k_hat`.

    Raises:
        ModelError: If the input cannot be used, or the Hessian at the mode is singular.

    Warns:
        ConvergenceWarning: If the posterior is far from normal, has no smooth mode, or has several.
    """
    seed = np.random.SeedSequence(seed_of(key))
    target = build_target(model, init, starts=starts, data=data, constraints=constraints)
    report.refuse_discrete(target, "laplace")
    num_draws = count_draws(num_draws, target.dimension)
    if target.dimension > MAX_DENSE:
        raise ModelError(
            f"laplace needs a dense Hessian, which is limited to {MAX_DENSE:,} dimensions, and the "
            f"model has {target.dimension:,}. Use bj.approximate.variational or bj.sample."
        )
    objective = Objective(target)
    with computing_in(target.dtype), np.errstate(all="ignore"), citing(target.warnings):
        peaks = find_peaks(objective, is_exact=starts is not None, hessian=True, by_mass=True)
    result = _at_mode(objective, peaks, seed, num_draws)
    if check or peaks.best.failure:
        warn_if_untrusted(result)
    return result


def _at_mode(
    objective: Objective, peaks: Peaks, seed: np.random.SeedSequence, num_draws: int
) -> Approximation:
    mode = peaks.best
    if mode.failure:
        rough = maximise_elbo(objective, seed, "auto", num_draws, tolerance=0.1, max_steps=2000)
        fault = (
            "There is no Laplace approximation, so this is a rough variational fit, and "
            f"log_evidence is its lower bound. {mode.failure}"
        )
        return replace(rough, _faults=(fault,))
    if mode.factor is None or mode.boundary.coordinates.any():
        names = objective.names(mode.boundary.coordinates)
        raise ModelError(
            f"The posterior is improper: it levels off as {names} nears the edge of its range. "
            "Give that a proper prior."
        )
    gaussian = Gaussian(mode.point.position, mode.factor)
    evidence = mode.point.value + gaussian.log_volume
    faults = peaks.faults(objective)
    return Approximation(
        "laplace", objective.target, gaussian, objective, evidence, faults, seed, num_draws
    )
