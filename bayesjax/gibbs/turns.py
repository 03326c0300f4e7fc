"""Splitting a discrete variable into turns, whose elements are independent given the rest."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.gibbs.lookups import with_late_lookups
from bayesjax.gibbs.point import Point
from bayesjax.gibbs.structure import Structure, shape_of, size_of
from bayesjax.models.joint import total
from bayesjax.models.lifted import Lifted
from bayesjax.models.sites import Site

# Each turn keeps an index for every term.
_MAX_SHARED_TURNS = 16


class Turns(NamedTuple):
    terms: Lifted
    """From the position, the variable's flat value and a turn: for each element of that turn, the
    sum of the terms that read it. If elements go one at a time, one sum for whichever is due."""
    of_element: np.ndarray
    num_turns: int

    @property
    def description(self) -> str:
        if self.num_turns == len(self.of_element):
            return ", one at a time" * (self.num_turns > 1)
        return ", all at once" if self.num_turns == 1 else f", in {self.num_turns} turns"


def find_turns(structure: Structure, site: Site) -> Turns:
    """Elements share a turn only if the trace shows that no term reads two of them."""
    size, target, joint = size_of(site), structure.target, structure.joint
    sources: dict[tuple[str, int], Any] = {
        (name, index): reach.sources
        for name, reaches in structure.terms(site).items()
        for index, reach in enumerate(reaches)
        if reach is not None
    }
    is_traceable = not site.event_shape and all(found is not None for found in sources.values())
    turns = _colours(list(sources.values()), size) if is_traceable else np.arange(size)
    count = int(turns.max()) + 1
    if count > _MAX_SHARED_TURNS or count == size:
        turns, count = np.arange(size), size

    def terms(data: Any, x: jax.Array, value: jax.Array, turn: jax.Array) -> jax.Array:
        changed = {str(site.block): value.reshape(shape_of(site))}
        point = Point(joint, data, joint.blocks(x) | changed)
        by_site = {name: point.terms(name) for name in dict.fromkeys(name for name, _ in sources)}
        arrays = [by_site[name][index] for name, index in sources]
        if count == size:
            return total(arrays, x)[None]
        owners = (_owners(found, turns, count) for found in sources.values())
        sums = (_by_element(*pair, turn, size) for pair in zip(arrays, owners, strict=True))
        return sum(sums, jnp.zeros(size, x.dtype))

    function = target.lift(terms, target.points[0], np.zeros(size), np.int32(0))
    return Turns(with_late_lookups(function), turns.astype(np.int32), count)


def _colours(sources: list[np.ndarray], size: int) -> np.ndarray:
    """A greedy colouring of the graph that joins the elements that one term reads."""
    edges = [
        np.stack([first.ravel(), second.ravel()], axis=1)
        for found in sources
        for first, second in itertools.combinations(found, 2)
    ]
    colours = np.zeros(size, int)
    if not edges:
        return colours
    pairs = np.unique(np.sort(np.concat(edges), axis=1)[:, ::-1], axis=0)
    pairs = pairs[(pairs[:, 1] >= 0) & (pairs[:, 0] != pairs[:, 1])]
    for element, its in itertools.groupby(pairs.tolist(), lambda pair: pair[0]):
        taken = {colours[earlier] for _, earlier in its}
        colours[element] = next(colour for colour in itertools.count() if colour not in taken)
    return colours


def _owners(sources: np.ndarray, turns: np.ndarray, count: int) -> np.ndarray:
    """For each turn and term, the element of that turn that it reads, or else the size."""
    sources, size = sources.reshape(len(sources), -1), len(turns)
    due = [(sources >= 0) & (turns[sources] == turn) for turn in range(count)]
    return np.stack([np.where(is_due, sources, size).min(axis=0) for is_due in due])


def _by_element(terms: jax.Array, owners: np.ndarray, turn: jax.Array, size: int) -> jax.Array:
    each = terms.size // size
    if len(owners) == 1 and np.array_equal(owners[0], np.repeat(np.arange(size), each)):
        return terms.ravel() if each == 1 else terms.reshape(size, each).sum(axis=1)
    chosen = owners[0] if len(owners) == 1 else jnp.asarray(owners)[turn]
    return jax.ops.segment_sum(terms.ravel(), chosen, size)
