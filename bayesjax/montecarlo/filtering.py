"""The particle filter, bootstrap (Gordon, Salmond and Smith 1993) or guided."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax import streams
from bayesjax.arguments import in_range, whole_number
from bayesjax.arrays import Array, PyTree
from bayesjax.diagnostics.judged import JudgedLazily, warn_if_untrusted
from bayesjax.diagnostics.problems import Problem
from bayesjax.diagnostics.weights import ess_of_weights
from bayesjax.errors import ModelError
from bayesjax.kernels.base import pytree_dataclass
from bayesjax.models.staging import Stage
from bayesjax.montecarlo import inputs, laws
from bayesjax.montecarlo.resampling import Resampler
from bayesjax.montecarlo.state_space import Dynamics, Moment, StateSpaceModel, prepare
from bayesjax.numerics.inputs import copied_floats

# A step that leaves fewer effective particles than this adds an error near 1 to the estimate.
_MIN_ESS = 3


class History(NamedTuple):
    """Leaves are (step, particle, ...). `ancestors[t]` indexes the particles of step t - 1."""

    particles: PyTree
    log_weights: Array
    ancestors: Array


@pytree_dataclass
class Filtered(JudgedLazily):
    """What a filter found. All but the last particles have the steps on their first axis.

    Attributes:
        log_likelihoods: The log density of each observation, given those before it.
        mean: With `variance`, of each entry of the state, given the observations so far.
        ess: Of the weights, after each observation.
        resampled: Whether the particles were resampled on entering each step.
        particles: With normalised `log_weights`, the state at the last step.
        history: The particles of every step, if they were asked for.
    """

    log_likelihoods: Array
    mean: PyTree
    variance: PyTree
    ess: Array
    resampled: Array
    particles: PyTree
    log_weights: Array
    history: History | None

    @property
    def log_likelihood(self) -> Array:
        """The log of an unbiased estimate of the likelihood."""
        return self.log_likelihoods.sum(axis=-1)

    def _problems(self) -> Iterator[Problem]:
        ess = np.asarray(self.ess).reshape(-1, self.ess.shape[-1]).min(axis=0)
        collapsed = np.flatnonzero(~(ess >= _MIN_ESS))
        if len(collapsed):
            yield Problem(
                f"The weights collapsed at {len(collapsed):,} of {len(ess):,} steps, first at step "
                f"{collapsed[0]} (ESS {ess[collapsed[0]]:.1f}). Raise num_particles, give the "
                "model a proposal, or check that observation for an outlier."
            )

    def __repr__(self) -> str:
        return f"Filtered over {self.ess.shape[-1]:,} steps: log likelihood {self.log_likelihood}"


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    resampler: Resampler
    resample_below: float = 0.5
    keeps_history: bool = False


class _Cloud(NamedTuple):
    states: PyTree
    log_weights: jax.Array
    weights: jax.Array
    """In units of the largest."""
    log_total: jax.Array
    ess: jax.Array


def particle_filter(
    model: Any,
    observations: Any,
    *,
    params: Mapping[str, Any] | None = None,
    key: Any = 0,
    num_particles: int = 1000,
    resampling: str = "systematic",
    resample_below: float = 0.5,
    history: bool = False,
) -> Filtered:
    """The state of a `StateSpaceModel` at each step given the past, and the likelihood.

    Args:
        model: The filter is guided if it has a proposal.
        observations: Steps along the first axis, with NaN or None where a value is missing.
        params: Named values for the model's functions. Traced values must come in here.
        resampling: "systematic", "stratified", "residual" or "multinomial".
        resample_below: Resample when the ESS falls to this share of the particles.
        history: Keep every step's particles. Otherwise memory grows as steps plus particles.
    """
    plan = make_plan(num_particles, resampling, resample_below, history)
    series, words = as_series(observations), inputs.key_argument(key)
    stage = open_stage(model, params, series, words)
    dynamics = prepare(stage, model, params, series[0])
    result = stage.run(_filter, dynamics, plan, series, words)
    require_explained(stage, result, series)
    return warn_if_untrusted(result)


def make_plan(num_particles: Any, resampling: str, resample_below: Any, history: bool) -> Plan:
    resampler = Resampler(resampling, whole_number("num_particles", num_particles, 1))
    share = in_range("resample_below", resample_below, 0, 1, "a share from 0 to 1")
    return Plan(resampler, share, bool(history))


def as_series(observations: Any) -> Array:
    series = copied_floats("observations", observations)
    if not series.ndim or not series.size:
        raise ModelError(f"observations has shape {series.shape}; give at least one step.")
    inputs.require_all("observations", series, abs(series) != np.inf, "finite, or NaN if missing")
    return series


def open_stage(model: Any, params: Any, *others: Any) -> Stage:
    if not isinstance(model, StateSpaceModel):
        raise ModelError(f"model is {model!r:.60}; it must be a bj.montecarlo.StateSpaceModel.")
    if params is not None and not isinstance(params, Mapping):
        raise ModelError(f"params is {params!r:.60}; it must be a dict of named values.")
    return Stage(None if params is None else dict(params), vars(model), *others)


def require_explained(stage: Stage, result: Filtered, series: Array) -> None:
    """Raises at the first step whose likelihood is zero or NaN. A trace just returns that value."""
    if stage.is_traced or np.isfinite(result.log_likelihood):
        return
    step = np.flatnonzero(~np.isfinite(result.log_likelihoods))[0]
    where = f"observations[{step}] = {series[step]}"
    if result.log_likelihoods[step] == -np.inf:
        raise ModelError(
            f"No particle can explain {where}. Either it is outside the support of its "
            "distribution, or the filter needs more particles or a proposal to reach it."
        )
    raise ModelError(
        f"The weights are NaN or infinite at {where}.{stage.describe_gaps()} Look for a scale or "
        "a rate that is not positive. Of distributions of vectors, only MultivariateNormal allows "
        "a part of one to be missing."
    )


def _filter(dynamics: Dynamics, plan: Plan, series: jax.Array, words: jax.Array) -> Filtered:
    return run_filter(dynamics, plan, series, inputs.unwrap_key(words), {})


def run_filter(
    dynamics: Dynamics, plan: Plan, series: jax.Array, key: jax.Array, free: dict[str, Array]
) -> Filtered:
    """The filter as a pure function. `free` holds the parameters that `dynamics` left open."""
    count, steps = plan.resampler.count, jnp.arange(len(series))
    rows = len(series) if plan.keeps_history else 1
    numbers = rows * count * (laws.count_numbers(dynamics.example) + 2)
    inputs.require_memory(f"{rows:,} x {count:,} particles", numbers, "Lower num_particles")
    everyone = jnp.arange(count, dtype=np.int32)
    level = jnp.full(count, -math.log(count), float)

    def resample(cloud: _Cloud, key: jax.Array) -> tuple[PyTree, jax.Array, jax.Array]:
        chosen = plan.resampler(cloud.weights, key, 2)
        return jax.tree.map(lambda leaf: take(leaf, chosen), cloud.states), level, chosen

    def keep(cloud: _Cloud, _: jax.Array) -> tuple[PyTree, jax.Array, jax.Array]:
        return cloud.states, cloud.log_weights - cloud.log_total, everyone

    def advance(cloud: _Cloud, now: tuple[jax.Array, jax.Array]) -> tuple[_Cloud, Any]:
        step_key = streams.fold(key, now[0])
        is_due = cloud.ess <= 1.0001 * plan.resample_below * count
        states, log_weights, ancestors = lax.cond(is_due, resample, keep, cloud, step_key)
        cloud = _weigh(
            *dynamics.propagate(states, Moment(*now, free), step_key, count), log_weights
        )
        return cloud, _record(cloud, is_due, ancestors, plan)

    start = Moment(steps[0], series[0], free)
    cloud = _weigh(*dynamics.propagate(None, start, streams.fold(key, 0), count), level)
    first = _record(cloud, jnp.zeros((), bool), everyone, plan)
    cloud, rest = lax.scan(advance, cloud, (steps[1:], series[1:]))
    *by_step, history = jax.tree.map(lambda x, more: jnp.concatenate([x[None], more]), first, rest)
    return Filtered(*by_step, cloud.states, cloud.log_weights - cloud.log_total, history)  # type: ignore[call-arg]


def take(rows: jax.Array, indices: jax.Array) -> jax.Array:
    return rows.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _weigh(states: PyTree, gains: jax.Array, log_weights: jax.Array) -> _Cloud:
    # A particle that has lost its weight may have left the model's domain.
    log_weights = jnp.where(log_weights == -np.inf, -np.inf, log_weights + gains)
    top = jnp.max(log_weights)
    weights = jnp.exp(log_weights - jnp.where(top == -np.inf, 0, top))
    log_total = top + jnp.log(jnp.sum(weights))
    return _Cloud(states, log_weights, weights, log_total, ess_of_weights(weights))


def _record(cloud: _Cloud, resampled: jax.Array, ancestors: jax.Array, plan: Plan) -> tuple:
    def average(values: jax.Array) -> jax.Array:
        weights = cloud.weights.reshape(-1, *[1] * (values.ndim - 1))
        return jnp.sum(jnp.where(weights > 0, weights * values, 0), axis=0) / jnp.sum(cloud.weights)

    mean = jax.tree.map(average, cloud.states)
    variance = jax.tree.map(lambda x, centre: average((x - centre) ** 2), cloud.states, mean)
    history = History(cloud.states, cloud.log_weights - cloud.log_total, ancestors)
    kept = history if plan.keeps_history else None
    return cloud.log_total, mean, variance, cloud.ess, resampled, kept
