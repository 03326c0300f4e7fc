"""Values for every draw and observation, made and reduced a few draws at a time."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import jax
import numpy as np

from bayesjax.cores import usable_cores
from bayesjax.diagnostics.blocks import HOST_BLOCK_VALUES, MAX_THREADS
from bayesjax.models.lifted import Lifted
from bayesjax.models.recording import map_points

Arrays = dict[str, np.ndarray]
Shape = tuple[int, ...]
# From new values, (entry, draw), which it may overwrite, and the state so far, (entry, column).
Update = Callable[[np.ndarray, np.ndarray | None], np.ndarray]

_VALUES_PER_CHUNK = 2**23


@dataclass(frozen=True, eq=False)
class Stream:
    """Named arrays of shape `leading + shapes[name]` that need never be held whole.

    `read` gives them at a slice of the pooled draws.
    """

    leading: Shape
    shapes: dict[str, Shape]
    read: Callable[[slice], Arrays]
    is_stored: bool = False

    @classmethod
    def of_function(cls, function: Lifted, points: np.ndarray, order: list[str]) -> "Stream":
        """The results named in `order` of a function of one point, over (..., dimension)."""
        rows = points.reshape(math.prod(points.shape[:-1]), points.shape[-1])
        types = jax.tree.unflatten(function.outputs, function.program.jaxpr.outvars)
        shapes = {name: types[name].aval.shape for name in order if name in types}
        return cls(points.shape[:-1], shapes, lambda part: map_points(function, rows[part]))

    @classmethod
    def of_arrays(cls, arrays: Arrays, leading: Shape) -> "Stream":
        shapes = {name: x.shape[len(leading) :] for name, x in arrays.items()}
        pooled = {name: x.reshape(math.prod(leading), *shapes[name]) for name, x in arrays.items()}
        return cls(leading, shapes, lambda part: {n: x[part] for n, x in pooled.items()}, True)

    @property
    def num_draws(self) -> int:
        return math.prod(self.leading)

    @property
    def size(self) -> int:
        """The entries of one draw."""
        return sum(map(math.prod, self.shapes.values()))

    def restricted(self, entries: Mapping[str, np.ndarray | None]) -> "Stream":
        """Only these names, each as a vector of the given flat entries, or whole for None."""

        def read(part: slice) -> Arrays:
            every = self.read(part)
            return {
                name: every[name] if chosen is None else _as_matrix(every[name])[:, chosen]
                for name, chosen in entries.items()
            }

        shapes = {n: self.shapes[n] if x is None else x.shape for n, x in entries.items()}
        return replace(self, shapes=shapes, read=read)

    def whole(self) -> Arrays:
        every = self.read(slice(None))
        return {name: every[name].reshape(self.leading + s) for name, s in self.shapes.items()}

    def per_draw(self, statistic: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`statistic` of (draw, entry) values, with `leading` in place of its first axis."""
        chunks = map(self.read, self._parts(1))
        rows = (np.hstack([_as_matrix(chunk[name]) for name in self.shapes]) for chunk in chunks)
        values = np.concat(list(map(statistic, rows)))
        return values.reshape(self.leading + values.shape[1:])[()]

    def per_entry(self, update: Update, width: int, least_draws: int = 1) -> np.ndarray:
        """The state, (entry, `width`), after all draws. The first update sees `least_draws`."""
        state = np.empty((self.size, width))
        for part in [slice(0, None)] if self.is_stored else self._parts(least_draws):
            self._advance(update, state, part)
        return state

    def unflatten(self, values: np.ndarray) -> Arrays:
        """One value for each entry, as named arrays."""
        ends = np.cumsum([math.prod(shape) for shape in self.shapes.values()])
        pieces = zip(self.shapes.items(), np.split(values, ends[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def _parts(self, least: int) -> list[slice]:
        step = max(least, _VALUES_PER_CHUNK // max(self.size, 1))
        return [slice(start, start + step) for start in range(0, self.num_draws, step)]

    def _advance(self, update: Update, state: np.ndarray, part: slice) -> None:
        chunk, offset = self.read(part), 0
        for name in self.shapes:
            values = _as_matrix(chunk[name])
            own, offset = state[offset : offset + values.shape[1]], offset + values.shape[1]

            def advance(block: slice, values: np.ndarray = values, own: np.ndarray = own) -> None:
                rows = np.array(values[:, block].T, np.float64, order="C")
                own[block] = update(rows, own[block] if part.start else None)

            for_blocks(advance, len(own), len(values))


def for_blocks(job: Callable[[slice], None], count: int, values_each: int) -> None:
    """Runs `job` on slices of `count` entries that fit a core's cache, on several cores."""

    def run(start: int) -> None:
        with np.errstate(all="ignore"):
            job(slice(start, start + size))

    size = max(1, HOST_BLOCK_VALUES // values_each)
    starts = range(0, count, size)
    with ThreadPoolExecutor(min(usable_cores(), MAX_THREADS)) as executor:
        list((executor.map if len(starts) > 2 else map)(run, starts))


def mean_and_variance(stream: Stream) -> tuple[np.ndarray, np.ndarray]:
    """Of each entry over the draws, with their number as the divisor."""
    return moments_from(stream.per_entry(add_moments, 3), stream.num_draws)


def add_moments(rows: np.ndarray, state: np.ndarray | None) -> np.ndarray:
    """The first mean, which it subtracts from `rows` to keep precision, and two sums around it."""
    centre = rows.mean(axis=1) if state is None else state[:, 0]
    rows -= centre[:, None]
    sums = np.column_stack([rows.sum(axis=1), np.einsum("ij,ij->i", rows, rows)])
    return np.column_stack([centre, sums if state is None else sums + state[:, 1:]])


def moments_from(state: np.ndarray, num_draws: int) -> tuple[np.ndarray, np.ndarray]:
    shift = state[:, 1] / num_draws
    return state[:, 0] + shift, np.maximum(state[:, 2] / num_draws - shift**2, 0)


def _as_matrix(values: np.ndarray) -> np.ndarray:
    return values.reshape(len(values), math.prod(values.shape[1:]))
