"""Checks of an adapted model's starts and data, in NumPy wherever that saves a compile."""

from typing import Any

import jax
import numpy as np

from bayesjax.adapters.foreign import scattered
from bayesjax.arrays import is_key
from bayesjax.errors import ModelError
from bayesjax.models.frames import open_frames
from bayesjax.models.host import shared, tape_of
from bayesjax.models.indices import index_faults
from bayesjax.models.layout import read_values, shapes_of_one_chain
from bayesjax.models.recording import map_points
from bayesjax.trees import suggest_name

# How far from the start to look, in unconstrained units, before data are called impossible.
_RADII = np.array([0.01, 0.1, 1, 2, 5, 5, 20, 100])
_ROUNDS = 32


def starting_points(target: Any, init: Any, starts: Any) -> np.ndarray:
    """The model's own start, with any values of `starts` or else `init` in its place."""
    argument = "init" if starts is None else "starts"
    chosen = _read_chosen(target, init if starts is None else starts, argument)
    with np.errstate(all="ignore"):
        points = target.joint.find_starts(target, chosen).astype(target.dtype)
    reached = map_points(target.natural, points) if chosen else {}
    slices, tolerance = target.layout.slices, np.finfo(target.natural.width).eps ** 0.33
    for name, wanted in chosen.items():
        # A value outside the support has no unconstrained point that leads back to it.
        valid = np.isclose(reached[name], wanted, tolerance, tolerance).reshape(len(wanted), -1)
        valid = valid.all(axis=1) & np.isfinite(points[:, slices[name]]).all(axis=1)
        if not valid.all():
            chain = np.argmin(valid)
            source = "`init`" if starts is None else f"chain {chain} of `starts`"
            raise ModelError(
                f"'{name}' is {np.array2string(wanted[chain], threshold=16)} in {source}. Start "
                "from a finite value strictly inside its support."
            )
    return np.where(np.isfinite(points), points, 0)


def _read_chosen(target: Any, tree: Any, argument: str) -> dict[str, np.ndarray]:
    tree = open_frames(tree, dict)
    if not isinstance(tree, dict | None):
        raise ModelError(
            f"`{argument}` is {tree!r:.60}. For this model it is a dict with values for some of "
            "the variables, or is left out."
        )
    values = read_values(tree or {}, argument)
    if argument == "starts":
        shapes_of_one_chain(values)
    else:
        values = {path: value[None] for path, value in values.items()}
    shapes = {parameter.name: parameter.shape for parameter in target.layout.parameters}
    for (name, *rest), value in values.items():
        if rest or name not in shapes:
            raise ModelError(
                f"`{argument}` names '{name}', which is not a sampled variable that takes an "
                f"array. {suggest_name(name, shapes)}"
            )
        if value.shape[1:] != shapes[name]:
            raise ModelError(
                f"'{name}' has shape {shapes[name]}, and `{argument}` gives it {value.shape[1:]}."
            )
    return {str(path[0]): value for path, value in values.items()}


def require_valid_indices(target: Any) -> None:
    """Raise if the data index past either end of an array."""
    whole = target.trace.whole
    inputs = [*map(shared, whole.constants), None]
    fault = index_faults(tape_of(whole.program), inputs, lambda: whole.labels, 1)[0]
    if fault := fault or target.stray_label:
        raise ModelError(fault)


def require_possible_data(target: Any) -> None:
    """Raise if some term is not finite at the start, nor anywhere around it.

    Without NaN in the data, a term that NumPy cannot compute is left to the method's own search.
    """
    function = target.part("by_variable")
    if not any(np.isnan(array).any() for array in function.constants if not is_key(array)):
        inputs = [*map(shared, function.constants), target.points[:1].astype(function.width)]
        terms = tape_of(function.program).run(inputs)
        if all(term is None or np.isfinite(term).all() for term in terms):
            return
    failing = _failing(function, target.points[:1])
    for seed in range(_ROUNDS):
        if not any(mask.any() for mask in failing.values()):
            return
        points = scattered(target, _RADII, seed)
        failing = jax.tree.map(np.logical_and, failing, _failing(function, points))
    if failure := target.joint.describe_failure(failing):
        tried = f"That holds at the start and at {_ROUNDS * len(_RADII)} points around it."
        raise ModelError(" ".join([failure, tried, *target.joint.data_gaps()]))


def _failing(function: Any, points: np.ndarray) -> dict[str, np.ndarray]:
    return {name: ~np.isfinite(x).any(axis=0) for name, x in map_points(function, points).items()}
