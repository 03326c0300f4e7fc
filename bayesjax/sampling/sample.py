"""One call from a log density to a checked fit."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from bayesjax.adaptation.forms import choose_form
from bayesjax.adaptation.step_size import TARGET_ACCEPTANCE, check_target
from bayesjax.arguments import key_words, whole_number
from bayesjax.arrays import PyTree
from bayesjax.errors import ConvergenceWarning, ModelError
from bayesjax.kernels.base import State
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target, build_target
from bayesjax.sampling import starts as placing
from bayesjax.sampling.block import SCALARS
from bayesjax.sampling.chains import Chains, with_float_width
from bayesjax.sampling.drawing import Draws
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.scout import Scout
from bayesjax.sampling.tuning import Tuner

_METHODS = ("auto", "hmc", "nuts")


def sample(
    logdensity: Callable[..., Any],
    init: PyTree = None,
    *,
    data: Any = None,
    key: int | jax.Array = 0,
    constraints: Any = None,
    num_chains: int | None = None,
    num_draws: int = 1000,
    num_warmup: int | None = None,
    starts: PyTree = None,
    method: str = "auto",
    metric: str = "auto",
    target_acceptance: float = TARGET_ACCEPTANCE,
    dtype: DTypeLike = np.float64,
    progress: bool = True,
    check: bool = True,
) -> Fit:
    """Draws from the posterior with the unnormalised `logdensity`. Nothing needs tuning.

    Ctrl-C after warm-up returns the draws so far.

    Args:
        logdensity: `logdensity(params)`, or `logdensity(params, data)` when `data` is given.
        init: Any pytree of numbers, on the natural scale. The chains start around it.
        data: Any pytree. New data of the same shapes reuse the compiled program.
        key: An integer or a JAX key. The same key repeats the run.
        constraints: Entries of `bj.constraints`, in the structure of `init`.
        num_chains: 4, or the number of `starts`.
        num_draws: Kept draws in each chain.
        num_warmup: Tuning transitions in each chain; by default, as many as the posterior needs.
        starts: In place of `init`, one exact start for each chain along a leading axis.
        method: "auto", or "hmc" or "nuts" to force a kernel.
        metric: "auto" chooses the rank; "diagonal", "low_rank" and "dense" limit it.
        target_acceptance: Higher means smaller steps.
        dtype: The float width to compute in, whatever JAX's global flag says.
        progress: Show progress in a terminal or notebook. Files and pipes never get it.
        check: Judge the run now, and warn if it cannot be trusted. If false, `fit.converged`
            and `fit.problems` are worked out on first use.

    Raises:
        ModelError: If the model, its data or an argument cannot be used.

    Warns:
        ConvergenceWarning: If the draws cannot be trusted.
    """
    num_draws = whole_number("num_draws", num_draws, 1)
    num_warmup = None if num_warmup is None else whole_number("num_warmup", num_warmup, 0)
    if not (isinstance(method, str) and method in _METHODS):
        raise ModelError(f"method is {method!r}; choose one of {', '.join(map(repr, _METHODS))}.")
    check_target(target_acceptance)
    seed = _seed(key)
    target = build_target(
        logdensity, init, starts=starts, data=data, constraints=constraints, dtype=dtype
    )
    count = _count_chains(num_chains, None if starts is None else len(target.points))
    _refuse_oversized(count, num_draws, target)
    form = choose_form(metric, target.dimension, target.density.program.work)
    with (
        computing_in(target.dtype),
        np.errstate(all="ignore"),  # Warm-up meets overflow, and checks its own results.
        Chains(count, target.dimension, target.dtype, seed) as chains,
        Progress(progress) as bar,
    ):
        if starts is None:
            placing.place_nearby(chains, target, form, seed)
        else:
            placing.place_exactly(chains, target, form)
        scout = Scout(chains, target, form, num_warmup, bar)
        tuner = Tuner(scout, method, target_acceptance)
        fit = _tune_and_draw(scout, tuner, Draws(chains, num_draws, bar))
    if check and not fit.converged:
        warnings.warn(str(fit.verdict), ConvergenceWarning, stacklevel=2)
    return fit


def _tune_and_draw(scout: Scout, tuner: Tuner, draws: Draws) -> Fit:
    kernel, notes = tuner.tune(), []
    num_warmup = scout.transitions_used
    try:
        if scout.budget is None and (trouble := draws.try_out(kernel, tuner.curable(kernel))):
            # Until there is a better kernel, Ctrl-C still has these draws to return.
            kernel, num_warmup = tuner.retune(kernel, trouble), scout.transitions_used
            # The next draws face no trial: keeping only runs that pass would thin the tails.
            draws.discard()
        draws.extend(kernel, draws.wanted)
    except KeyboardInterrupt:
        if not draws.count:
            raise
        notes.append(f"The run was interrupted after {draws.count:,} of {draws.wanted:,} draws.")
    if scout.restarted:
        notes.append(
            f"Warm-up restarted {scout.restarted:,} chain{'s' * (scout.restarted > 1)} that had "
            "settled where the posterior has negligible mass, each from another chain."
        )
    rows, last = draws.rows, scout.chains.current
    return Fit(
        stats={"log_density": rows.column("log_density"), **rows.info()._asdict()},
        num_gradients=scout.chains.num_gradients,
        num_warmup=num_warmup,
        _kernel=with_float_width(kernel, scout.target.dtype),
        _states=State(last.position, last.column("log_density"), last.gradient, last.info()),
        unconstrained=rows.position,
        _target=scout.target,
        _notes=tuple(notes),
    )


def _seed(key: Any) -> list[int]:
    words = key_words(key)
    if isinstance(words, jax.core.Tracer):
        raise ModelError("sample cannot run under jit or vmap. There, use bj.warmup and bj.run.")
    return np.asarray(words).tolist()


def _count_chains(num_chains: int | None, num_starts: int | None) -> int:
    if num_chains is None:
        return num_starts or 4
    count = whole_number("num_chains", num_chains, 1)
    if num_starts not in (None, count):
        raise ModelError(
            f"num_chains is {count}, but starts holds {num_starts} along its first axis. Give one "
            "start for each chain, or leave num_chains out."
        )
    return count


def _refuse_oversized(num_chains: int, num_draws: int, target: Target) -> None:
    needed = num_chains * num_draws * (target.dimension + len(SCALARS)) * target.dtype.itemsize
    if hasattr(os, "sysconf"):
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > installed:
            raise ModelError(
                f"{num_chains:,} chains of {num_draws:,} draws in {target.dimension:,} dimensions "
                f"need {needed / 1e9:,.1f} GB, and this machine has {installed / 1e9:,.1f} GB. "
                "Lower num_draws or num_chains."
            )
