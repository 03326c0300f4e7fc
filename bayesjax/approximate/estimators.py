"""The bias, variance and mean squared error of an estimator, by simulation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import PyTree
from bayesjax.distributions import Distribution
from bayesjax.errors import ModelError
from bayesjax.models.layout import read_values
from bayesjax.models.staging import Sizes, Stage, batch_size
from bayesjax.trees import display_name, leaves_by_path, map_leaves

_DATA_SETS_AT_ONCE = 64


class EstimatorError(NamedTuple):
    """Each field has the structure of one estimate. `mse` is exactly `variance + bias**2`."""

    bias: PyTree
    variance: PyTree
    mse: PyTree
    bias_mcse: PyTree
    variance_mcse: PyTree
    mse_mcse: PyTree
    estimates: PyTree
    """With a leading axis for the repeats."""


def estimator_error(
    estimator: Callable[[Any], PyTree],
    model: Any,
    truth: PyTree,
    *,
    data: Any = None,
    key: int | jax.Array = 0,
    num_sets: int = 10_000,
) -> EstimatorError:
    """Applies `estimator` to simulated data sets, and compares its results with `truth`.

    Args:
        estimator: A function of one data set. One that JAX can trace is vectorised. Any other,
            such as one that calls `mle`, gets NumPy data sets in turn.
        model: The distribution of a whole data set, `simulate(key)` (or `simulate(key, data)`
            when `data` is given), or a `Model`. A model is simulated with the variables in
            `truth` held fixed, and its data set is a dict of `data` and the other variables.
        truth: What is estimated, in the structure of an estimate. A dict may hold more.
        data: Covariates and sizes.
        key: An integer or a JAX key. The same key gives every estimator the same data sets.
        num_sets: How many data sets to simulate.

    Raises:
        ModelError: If the input cannot be used, or an estimate is not finite.
    """
    count = whole_number("num_sets", num_sets, 2)
    true_values = read_values(truth, "truth")
    if not callable(estimator):
        raise ModelError(f"estimator is {estimator!r:.60}; it must be a function of a data set.")
    simulate, given = _simulation(model, truth, data)
    stage, key = Stage(given, key), as_key(key)
    if stage.is_traced:
        raise ModelError("estimator_error runs outside jit and vmap.")
    data_set = stage.lift(simulate, model, key)
    try:
        estimate = stage.lift(lambda given, key: estimator(simulate(given, key)), estimator, key)
    except ModelError:
        estimates = _one_at_a_time(estimator, stage, data_set, key, count)
    else:
        estimates = stage.run(
            _repeat, estimate, key, 0, Sizes((count, batch_size(estimate, count)))
        )
    return _compare(estimates, true_values)


def _simulation(model: Any, truth: PyTree, data: Any) -> tuple[Callable, Any]:
    """`simulate(given, key)`, and what it is given."""
    if isinstance(model, Distribution):
        return lambda given, key: model.sample(key), None
    if hasattr(model, "simulate"):
        if not isinstance(truth, dict):
            raise ModelError(f"truth is {truth!r:.60}; a Model needs a dict of its variables.")

        def simulate(given: Any, key: jax.Array) -> dict[str, Any]:
            drawn = model.simulate(key, {**given["data"], **given["truth"]})
            return {**given["data"], **{name: drawn[name] for name in drawn if name not in truth}}

        return simulate, {"data": {} if data is None else data, "truth": truth}
    if not callable(model):
        raise ModelError(
            f"model is {model!r:.60}; it must be a distribution, a Model or simulate(key)."
        )
    return lambda given, key: model(key, *[given] * (data is not None)), data


def _repeat(function: Callable, key: jax.Array, first: jax.Array, sizes: Sizes) -> PyTree:
    count, size = sizes
    # Whole batches only, since a remainder would compile the function twice.
    indices = first + lax.iota(np.int64, count + -count % size)
    results = lax.map(lambda i: function(jax.random.fold_in(key, i)), indices, batch_size=size)
    return jax.tree.map(lambda leaf: leaf[:count], results)


def _one_at_a_time(
    estimator: Callable, stage: Stage, data_set: Callable, key: jax.Array, count: int
) -> PyTree:
    size, results = batch_size(data_set, min(count, _DATA_SETS_AT_ONCE)), []
    for first in range(0, count, size):
        leaves, structure = jax.tree.flatten(
            stage.run(_repeat, data_set, key, first, Sizes((size, size)))
        )
        for row in range(min(size, count - first)):
            results.append(
                estimator(jax.tree.unflatten(structure, [np.array(x[row]) for x in leaves]))
            )
    rows = [read_values(result, "the estimate") for result in results]
    return map_leaves(lambda path, _: np.stack([row[path] for row in rows]), results[0])


def _compare(estimates: PyTree, truth: dict[Any, np.ndarray]) -> EstimatorError:
    statistics = {}
    for path, values in leaves_by_path(estimates).items():
        name, values = display_name(path, "the estimate"), np.asarray(values, np.float64)
        if path not in truth or truth[path].shape not in ((), values.shape[1:]):
            held = ", ".join(f"{display_name(p, 'a value')} {x.shape}" for p, x in truth.items())
            raise ModelError(
                f"`truth` has no match for {name}, of shape {values.shape[1:]}; it holds {held}. "
                "Give both the same structure."
            )
        if failed := np.sum(~np.isfinite(values.reshape(len(values), -1)).all(axis=1)):
            raise ModelError(
                f"The estimator's result ({name}) is NaN or infinite for {failed:,} of "
                f"{len(values):,} data sets, so it has no bias or variance. Handle those cases."
            )
        errors = values - truth[path]
        terms = np.stack([errors, (errors - errors.mean(axis=0)) ** 2, errors**2])
        statistics[path] = [*terms.mean(axis=1), *terms.std(axis=1, ddof=1) / np.sqrt(len(values))]

    def field(position: int) -> PyTree:
        return map_leaves(lambda path, _: statistics[path][position], estimates)

    return EstimatorError._make([*map(field, range(len(EstimatorError._fields) - 1)), estimates])
