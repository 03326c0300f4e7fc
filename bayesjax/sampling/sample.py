"""One call from a model to a checked fit."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from bayesjax.adaptation.step_size import TARGET_ACCEPTANCE
from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import warn_if_untrusted
from bayesjax.errors import ModelError
from bayesjax.models.target import build_target
from bayesjax.sampling.fit import Fit, judge_across_hosts
from bayesjax.sampling.keeping import Keep
from bayesjax.sampling.length import Length
from bayesjax.sampling.methods import find_method
from bayesjax.sampling.running import make_record
from bayesjax.sampling.settings import check_settings


def sample(
    model: Any,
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
    thin: int = 1,
    keep: Keep = None,
    until_ess: float | None = None,
    max_draws: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    num_devices: int | None = None,
    dtype: DTypeLike = np.float64,
    progress: bool = True,
    check: bool = True,
) -> Fit:
    """Draws from the posterior of `model`. Nothing needs tuning.

    Ctrl-C after warm-up returns the draws so far.

    Args:
        model: A `Model`, an adapter's result, or an unnormalised log density: `f(params)`, or
            `f(params, data)` when `data` is given.
        init: Any pytree of numbers, on the natural scale. The chains start around it. Only a
            plain log density needs one.
        data: Any pytree. New data of the same shapes reuse the compiled program.
        key: An integer or a JAX key. The same key repeats the run.
        constraints: Entries of `bj.constraints`, in the structure of `init`.
        num_chains: 4, or the number of `starts`.
        num_draws: Kept draws in each chain.
        num_warmup: Tuning transitions in each chain; by default, as many as the posterior needs.
        starts: In place of `init`, one exact start for each chain along a leading axis.
        method: "auto", or "hmc", "nuts", "metropolis", "gibbs" or "tempering" to force a family.
        metric: "auto" chooses the rank; "diagonal", "low_rank" and "dense" limit it.
        target_acceptance: Higher means smaller steps, for HMC and NUTS.
        thin: Transitions for each kept draw.
        keep: The names to keep, or a JAX function of one draw's parameters. An empty list keeps
            only `fit.mean` and `fit.sd`.
        until_ess: Go on past `num_draws` until bulk and tail ESS reach this, with R-hat < 1.01.
        max_draws: The cap for `until_ess`: 50 times `num_draws`, and at least 50,000.
        checkpoint: A folder that the run streams into. The same call resumes it.
        num_devices: Devices to run the chains on, side by side. By default every accelerator, or
            else the CPU's threads.
        dtype: The float width to compute in, whatever JAX's global flag says.
        progress: Show progress in a terminal or notebook. Files and pipes never get it.
        check: Judge the run now, and warn if it cannot be trusted. If false, `fit.converged`
            and `fit.problems` are worked out on first use.

    Raises:
        ModelError: If the model, its data or an argument cannot be used.

    Warns:
        ConvergenceWarning: If the draws cannot be trusted.
    """
    length = Length.checked(num_draws, until_ess, max_draws)
    gradient = find_method(method).needs_gradient
    target = build_target(
        model,
        init,
        starts=starts,
        data=data,
        constraints=constraints,
        dtype=dtype,
        gradient=gradient,
    )
    settings = check_settings(
        key,
        None if starts is None else len(target.points),
        method=method,
        num_chains=num_chains,
        num_warmup=num_warmup,
        metric=metric,
        target_acceptance=target_acceptance,
        thin=thin,
        num_devices=num_devices,
    )
    record = make_record(target, settings, length, keep, progress, as_folder(checkpoint))
    fit = Fit(record, target, keep)
    judge_across_hosts(fit, check)
    return warn_if_untrusted(fit) if check else fit


def as_folder(checkpoint: Any) -> Path | None:
    if checkpoint is None:
        return None
    if not isinstance(checkpoint, str | os.PathLike):
        raise ModelError(f"checkpoint is {checkpoint!r}; it must be the path of a folder.")
    return Path(checkpoint).expanduser()
