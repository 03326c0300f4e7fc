"""Sum-product and max-product on factor graphs without loops, in log space."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesjax.arrays import Array, is_traced, namespace
from bayesjax.errors import ModelError
from bayesjax.exact.labels import merged_variables, place_of
from bayesjax.exact.tables import Table
from bayesjax.numerics.calls import alike
from bayesjax.numerics.inputs import as_log_weights, as_non_negative
from bayesjax.numerics.logs import log_sum, or_zero, safe_log
from bayesjax.trees import suggest_name


class Beliefs(NamedTuple):
    marginals: dict[str, Array]
    factor_marginals: list[Array]
    """The joint law of each factor's variables, in the order and shapes of the factors."""
    log_evidence: Array
    """The log of the product of the factors, summed over all that agrees with the evidence."""


class BestAssignment(NamedTuple):
    values: dict[str, Any]
    log_weight: Array
    """The log of the product of the factors there."""


class _Graph(NamedTuple):
    values: dict[str, tuple[Any, ...]]
    scopes: list[tuple[str, ...]]
    log_factors: Sequence[Array]
    log_masks: Mapping[str, Array]
    roots: list[str]
    descent: list[tuple[int, int]]
    """Each factor and the axis of its variable nearest the root, parents before children."""


def sum_product(
    factors: Sequence[Any], evidence: Mapping[str, Any] | None = None, *, log: bool = False
) -> Beliefs:
    """Every marginal of the law proportional to the product of `factors`, in two passes.

    A factor is a `Table`, or a pair of names and an array of weights with one axis a name. With
    `log=True` those arrays hold log weights. `evidence` fixes variables at values.
    """
    graph = _build(factors, evidence, log)
    gathered, conditionals = _collect(graph, log_sum)
    totals = {root: log_sum(gathered[root]) for root in graph.roots}
    total = _require_possible(sum(totals.values()))
    xp = namespace(total)
    marginals = {root: xp.exp(gathered[root] - or_zero(totals[root])) for root in graph.roots}
    joints = list(conditionals)
    for index, axis in graph.descent:
        scope = graph.scopes[index]
        joint = xp.exp(conditionals[index]) * _along(marginals[scope[axis]], axis, len(scope))
        joints[index] = joint
        for child, name in enumerate(scope):
            if child != axis:
                marginals[name] = joint.sum(_besides(child, len(scope)))
    return Beliefs({name: marginals[name] for name in graph.values}, joints, total)


def max_product(
    factors: Sequence[Any], evidence: Mapping[str, Any] | None = None, *, log: bool = False
) -> BestAssignment:
    """The likeliest joint assignment. Under a trace, each value is given by its index."""
    graph = _build(factors, evidence, log)
    gathered, conditionals = _collect(graph, lambda scores, axes: scores.max(axes))
    total = _require_possible(sum(gathered[root].max() for root in graph.roots))
    xp = namespace(total)
    places = {root: gathered[root].argmax() for root in graph.roots}
    for index, axis in graph.descent:
        scope = graph.scopes[index]
        if len(scope) > 1:
            scores = xp.take(conditionals[index], places[scope[axis]], axis)
            best = xp.unravel_index(scores.argmax(), scores.shape)
            places.update(zip(scope[:axis] + scope[axis + 1 :], best, strict=True))
    if is_traced(total):
        return BestAssignment(places, total)
    return BestAssignment(
        {name: known[places[name]] for name, known in graph.values.items()}, total
    )


def _collect(graph: _Graph, reduce: Callable[..., Array]) -> tuple[dict[str, Array], list[Array]]:
    """Passes messages to the roots. Leaves each factor conditional on its variable nearest them."""
    gathered, conditionals = dict(graph.log_masks), list(graph.log_factors)
    for index, axis in reversed(graph.descent):
        scope, scores = graph.scopes[index], graph.log_factors[index]
        for child, name in enumerate(scope):
            if child != axis:
                scores = scores + _along(gathered[name], child, len(scope))
        message = reduce(scores, _besides(axis, len(scope)))
        conditionals[index] = scores - _along(or_zero(message), axis, len(scope))
        gathered[scope[axis]] = gathered[scope[axis]] + message
    return gathered, conditionals


def _along(vector: Array, axis: int, ndim: int) -> Array:
    return vector.reshape(-1, *[1] * (ndim - axis - 1))


def _besides(axis: int, ndim: int) -> tuple[int, ...]:
    return (*range(axis), *range(axis + 1, ndim))


def _require_possible(total: Array) -> Array:
    if not is_traced(total) and total == -np.inf:
        raise ModelError(
            "Every assignment that agrees with the evidence has weight 0. Check the evidence "
            "and the zeros of the factors."
        )
    return total


def _build(factors: Sequence[Any], evidence: Mapping[str, Any] | None, log: bool) -> _Graph:
    if not isinstance(factors, list | tuple) or not factors:
        raise ModelError(f"factors is {factors!r:.60}; pass a list of tables or (names, array).")
    read = [_read(f"factors[{index}]", factor, log) for index, factor in enumerate(factors)]
    values = merged_variables(factor for factor in factors if isinstance(factor, Table))
    for index, (scope, weights) in enumerate(read):
        for name, size in zip(scope, weights.shape, strict=True):
            if len(values.setdefault(name, tuple(range(size)))) != size:
                raise ModelError(
                    f"'{name}' has {size} values in factors[{index}] and {len(values[name])} "
                    "elsewhere. Check the order of that factor's axes."
                )
    masks = {name: np.zeros(len(known)) for name, known in values.items()}
    for name, value in (evidence or {}).items():
        if name not in values:
            raise ModelError(f"evidence names {name!r}, in no factor. {suggest_name(name, values)}")
        place = value if is_traced(value) else place_of(name, values[name], value)
        masks[name] = safe_log(masks[name] + (place == np.arange(len(values[name]))))
    scopes = [scope for scope, _ in read]
    log_factors, log_masks = alike([weights for _, weights in read], masks)
    return _Graph(values, scopes, log_factors, log_masks, *_walk(scopes))


def _read(label: str, factor: Any, log: bool) -> tuple[tuple[str, ...], Array]:
    if isinstance(factor, Table):
        return factor.names, safe_log(as_non_negative(label, factor.probs))
    if not isinstance(factor, list | tuple) or len(factor) != 2:
        raise ModelError(f"{label} is {factor!r:.60}; pass a Table or a pair (names, array).")
    names, array = factor
    scope = tuple(names) if isinstance(names, list | tuple) else (names,)
    weights = as_log_weights(label, array) if log else safe_log(as_non_negative(label, array))
    if not len(set(scope)) == len(scope) == weights.ndim or not scope or not weights.size:
        raise ModelError(
            f"{label} has the names {scope} and shape {weights.shape}. Give each axis its own name."
        )
    return scope, weights


def _walk(scopes: list[tuple[str, ...]]) -> tuple[list[str], list[tuple[int, int]]]:
    """A root for each connected part, and the factors in order of distance from it."""
    touching: dict[str, list[int]] = {}
    for index, scope in enumerate(scopes):
        for name in scope:
            touching.setdefault(name, []).append(index)
    reached_by: dict[str, int | None] = {}
    parents: dict[str, str] = {}
    roots, descent = [], []
    for root in touching:
        if root in reached_by:
            continue
        roots.append(root)
        reached_by[root], queue = None, [root]
        for name in queue:
            for index in (i for i in touching[name] if i != reached_by[name]):
                descent.append((index, scopes[index].index(name)))
                for child in (other for other in scopes[index] if other != name):
                    if child in reached_by:
                        raise ModelError(_describe_loop(name, child, parents))
                    reached_by[child], parents[child] = index, name
                    queue.append(child)
    return roots, descent


def _describe_loop(first: str, second: str, parents: dict[str, str]) -> str:
    up, down = [first], [second]
    for path in (up, down):
        while path[-1] in parents:
            path.append(parents[path[-1]])
    while len(up) > 1 and len(down) > 1 and up[-2] == down[-2]:
        del up[-1], down[-1]
    loop = " - ".join(map(str, [*up, *down[-2::-1], first]))
    return (
        f"The factor graph has a loop: {loop}. Message passing is exact only on trees. Multiply "
        "the factors of the loop into one, or sample the model."
    )
