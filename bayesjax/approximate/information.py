"""Fisher information by autodiff, and Jeffreys priors from it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.arguments import as_key, whole_number
from bayesjax.arrays import Array, PyTree, is_traced
from bayesjax.distributions import Distribution
from bayesjax.errors import ModelError
from bayesjax.models.failures import as_scalar, check_signature
from bayesjax.models.graph import Factor, Node
from bayesjax.models.layout import Layout, lay_out
from bayesjax.models.model import Model
from bayesjax.models.observations import Masked, as_argument
from bayesjax.models.staging import Stage
from bayesjax.trees import leaves_by_path

_NUM_DRAWS = 20_000
_MOST_COUNTS = 512
_SCORE_STEP = 0.25
_VALUES_AT_ONCE = 2**16
# The squared mean score over the information, which is zero for a regular family.
_MOST_MEAN_SCORE = 1e-4


def fisher_information(
    model: Any,
    params: PyTree,
    *,
    data: Any = None,
    key: int | jax.Array = 0,
    num_draws: int = _NUM_DRAWS,
) -> Array:
    """The information matrix at `params`, with a row for each scalar in the order written.

    It works under `jit`, `vmap` and `grad`, and there gives NaN in place of an error.

    Args:
        model: What the observations follow: `family(params)` or `family(params, data)` returning
            a distribution, or a `Model`. That gives the expected information, E[score scoreᵀ],
            summed over the batch. A function that returns a log likelihood gives the observed
            information, minus its Hessian.
        params: Any pytree of numbers, on the natural scale.
        data: Covariates. Values of the observations themselves are never used in an expectation.
        key: For distributions of vectors and matrices, which are averaged over `num_draws` draws.
            Those of scalars are integrated by quadrature.

    Raises:
        ModelError: If the input cannot be used, or the support moves with the parameters.
    """
    count = whole_number("num_draws", num_draws, 1)
    return _evaluate(model, params, data, key, count, is_prior=False)


def jeffreys_prior(model: Any) -> Callable[..., Array]:
    """The function `log_prior(params, data=None)` = ½ log det of the expected information.

    `model` is as in `fisher_information`. The prior is a density on the natural scale, and can be
    added to any log density. It is not normalised and is often improper, so the evidence under it
    means nothing.
    """

    def log_prior(params: PyTree, data: Any = None) -> Array:
        return _evaluate(model, params, data, 0, _NUM_DRAWS, is_prior=True)

    return log_prior


def _evaluate(
    model: Any, params: PyTree, data: Any, key: Any, num_draws: int, *, is_prior: bool
) -> Array:
    family = _as_family(model, params, data)
    layout, x = _flatten(params)

    def information(data: Any, x: jax.Array, key: jax.Array) -> jax.Array:
        def laws(x: jax.Array) -> Any:
            return family(layout.constrain(layout.split(x)), data)

        def member(index: int, x: jax.Array) -> Distribution:
            return _members(laws(x))[index]

        count = len(_members(laws(x)))
        if not count and is_prior:
            raise ModelError(
                "jeffreys_prior needs a function that returns the distribution of the "
                "observations, such as lambda p: Bernoulli(p). It never uses observed values."
            )
        if not count:
            return -jax.hessian(lambda x: as_scalar(laws(x)))(x)
        matrix = jnp.zeros((len(x), len(x)), x.dtype)
        for index in range(count):
            matrix += _expected(
                partial(member, index), x, jax.random.fold_in(key, index), num_draws
            )
        return _half_log_det(matrix) if is_prior else matrix

    stage, key = Stage(data, x, key), as_key(key)
    result = stage.run(_call, stage.lift(information, model, x, key), x, key)
    if not stage.is_traced and np.isnan(result).any():
        raise ModelError(
            f"The Fisher information is not defined at {params!r:.80}.{stage.describe_gaps()} "
            "Check that the parameters are valid and inside their range, and that the support "
            "does not move with them, as that of Uniform(0, theta) does."
        )
    return result


def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def _as_family(model: Any, params: PyTree, data: Any) -> Callable[[PyTree, Any], Any]:
    if isinstance(model, Model):
        return _model_family(model, params)
    count = int(data is not None)
    check_signature(model, bool(count))
    return lambda params, data: model(params, *[data] * count)


def _model_family(model: Model, params: PyTree) -> Callable[[PyTree, Any], Any]:
    """The distributions of the variables that `params` does not name."""
    if not isinstance(params, dict):
        raise ModelError(f"params is {params!r:.60}; a Model needs a dict of its parameters.")
    read = {parent for node in model.nodes.values() for parent in node.parents}

    def family(params: PyTree, data: Any) -> list[Distribution]:
        given, laws = model.read_values({**({} if data is None else data), **params}), []

        def settle(node: Node, law: Distribution) -> Any:
            value = given.get(node.name)
            if isinstance(value, Masked) or (value is None and node.name in read):
                raise ModelError(
                    f"Fisher information needs every parameter, and '{node.name}' is latent or "
                    "has masked entries. Give its value in `params`, or all of it in `data`."
                )
            if node.name not in params:
                copies = 1 if value is None else np.size(value) // math.prod(law.shape)
                laws.append(law.iid(copies) if copies > 1 else law)
            return value if value is None else as_argument(law, value)

        values = model.walk(given, settle)
        if not laws or any(isinstance(value, Factor) for value in values.values()):
            raise ModelError(
                "Fisher information needs a distribution for each observation. Leave the observed "
                "variables out of `params`, and use no Factor."
            )
        return laws

    return family


def _flatten(params: PyTree) -> tuple[Layout, Array]:
    if not is_traced(params):
        layout, points = lay_out(params, None, None)
        return layout, points[0]
    leaves = {path: jnp.asarray(leaf) for path, leaf in leaves_by_path(params).items()}
    layout = Layout(params, {path: leaf.shape for path, leaf in leaves.items()}, None)
    return layout, jnp.concatenate([leaf.ravel() for leaf in leaves.values()]) * 1.0


def _members(laws: Any) -> list[Distribution]:
    nodes = jax.tree.leaves(laws, is_leaf=lambda node: isinstance(node, Distribution))
    return [node for node in nodes if isinstance(node, Distribution)]


def _half_log_det(matrix: jax.Array) -> jax.Array:
    # Rescaling keeps the digits when the parameters' units differ widely.
    diagonal = jnp.diagonal(matrix)
    value = jnp.log(diagonal).sum() / 2
    if len(matrix) > 1:
        roots = jnp.sqrt(diagonal)
        value += jnp.linalg.slogdet(matrix / jnp.outer(roots, roots))[1] / 2
    return jnp.where((diagonal == 0).any(), -jnp.inf, value)


def _expected(
    law_at: Callable[[jax.Array], Distribution], x: jax.Array, key: jax.Array, num_draws: int
) -> jax.Array:
    """E[score scoreᵀ], summed over the batch. Derivatives flow through weights at fixed nodes."""
    law = law_at(lax.stop_gradient(x))
    nodes, log_weights = _nodes(law, key, num_draws, x.dtype)

    def at_node(node: jax.Array, log_weight: jax.Array) -> tuple[jax.Array, ...]:
        def log_prob(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            terms = law_at(x).unchecked_log_prob(node).ravel()
            return terms, terms

        scores, terms = jax.jacfwd(log_prob, has_aux=True)(x)
        weights = jnp.exp(log_weight.ravel() + terms - lax.stop_gradient(terms))
        weighted = weights[:, None] * scores
        return jnp.matmul(weighted.T, scores, precision="highest"), weighted.sum(axis=0)

    size = max(1, _VALUES_AT_ONCE // (nodes[0].size * len(x)))
    parts = lax.map(lambda pair: at_node(*pair), (nodes, log_weights), batch_size=size)
    matrix, mean_score = (part.sum(axis=0) for part in parts)
    limit = _MOST_MEAN_SCORE * log_weights[0].size + 50 / num_draws * bool(law.event_shape)
    return jnp.where((mean_score**2 <= limit * jnp.diagonal(matrix)).all(), matrix, jnp.nan)


def _nodes(
    law: Distribution, key: jax.Array, num_draws: int, dtype: Any
) -> tuple[jax.Array, jax.Array]:
    """Values of the law along a leading axis, and their log weights in an expectation."""
    column = (-1,) + (1,) * len(law.batch_shape)
    tail = 4 * float(np.finfo(dtype).eps)
    if law.event_shape:
        nodes = law.sample(key, (num_draws,)).astype(dtype)
        log_weights = jnp.zeros((num_draws, *law.batch_shape), dtype)
    elif law.is_discrete:
        nodes, widths = _count_cells(law, tail, column, dtype)
        log_weights = law.unchecked_log_prob(nodes) + jnp.log(widths)
    else:
        # Even steps in the normal score of the quantile, where the trapezoid rule excels.
        reach = 0.93 * np.sqrt(-2 * np.log(tail)) // _SCORE_STEP
        scores = jnp.asarray((np.arange(-reach, reach) + 0.5) * _SCORE_STEP, dtype).reshape(column)
        nodes, log_weights = law.icdf(jax.scipy.special.ndtr(scores)), -(scores**2) / 2
    # A node that rounded onto a bound is dropped. If that matters, the mean score shows it.
    terms = law.unchecked_log_prob(nodes)
    log_weights = jnp.where(jnp.isfinite(terms), log_weights, -jnp.inf)
    if not law.event_shape:
        nodes = jnp.broadcast_to(nodes, terms.shape)
        heaviest = jnp.take_along_axis(nodes, jnp.argmax(log_weights, axis=0)[None], axis=0)
        nodes = jnp.where(log_weights > -jnp.inf, nodes, heaviest)
    return lax.stop_gradient((nodes, jax.nn.log_softmax(log_weights, axis=0)))


def _count_cells(
    law: Distribution, tail: float, column: tuple[int, ...], dtype: Any
) -> tuple[jax.Array, jax.Array]:
    """Each value that carries mass or, if they are many, the middles of ever wider runs of them."""
    low, high = law.support.low, law.support.high
    if not is_traced((low, high)) and (span := np.max(high - low)) < _MOST_COUNTS:
        nodes = low + np.arange(span + 1).reshape(column)
        return jnp.asarray(np.minimum(nodes, high), dtype), jnp.asarray(nodes <= high, dtype)
    first, last = law.icdf(jnp.array([tail, 1 - tail], dtype).reshape(column))
    # Rare values can hold most of the information, as 1 does at a tiny Poisson rate.
    first, last = jnp.maximum(first - 2, low), jnp.minimum(last + 2, high)
    index = jnp.arange(_MOST_COUNTS + 1, dtype=dtype).reshape(column)
    excess = jnp.maximum(last + 1 - first - _MOST_COUNTS, 0)
    edges = jnp.minimum(first + index + jnp.floor(excess * (index / _MOST_COUNTS) ** 2), last + 1)
    return jnp.minimum((edges[:-1] + edges[1:] - 1) / 2, last), jnp.diff(edges, axis=0)
