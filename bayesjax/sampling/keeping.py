"""What is kept of each draw: everything, some variables, a function of them, or just moments."""

import hashlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from bayesjax.diagnostics.moments import RunningMoments
from bayesjax.diagnostics.tally import Tally, tallied
from bayesjax.errors import ModelError
from bayesjax.models.target import Target
from bayesjax.sampling.sampler import Arrays
from bayesjax.trees import Path, display_name, leaves_by_path, suggest_name

Keep = Sequence[str] | Callable[[Any], Any] | None

POSITION, DRAW, STAT = "position", "draw/", "stat/"
_ENTRIES_PER_CALL, _MAX_DRAWS_PER_CALL = 2**18, 2048
# With no draws kept, the statistics of the first so many are, over all chains and of each.
_STATS_KEPT, _LEAST_STATS_KEPT = 2**16, 10


class Keeper:
    """Turns stretches of positions into columns.

    With no `keep`, the natural scale is left for the fit to work out, unless `is_stored`.
    """

    def __init__(self, target: Target, keep: Keep, is_stored: bool = False) -> None:
        self._target, self._is_stored = target, is_stored
        self.keep = [keep] if isinstance(keep, str) else keep
        self.moments: dict[str, RunningMoments] = {}
        self.tally: Tally = {}
        self.paths: dict[str, Path] = {}
        """Where each kept name lies in `fit.draws`."""
        if not (keep is None or callable(keep) or isinstance(self.keep, list | tuple | set)):
            raise ModelError(
                f"keep is {keep!r}. Pass a list of names, an empty list for moments alone, or a "
                "function of the parameters."
            )
        self._example: Arrays = {}
        if keep is not None:
            probe = target.points[:1, None] + np.sin(np.arange(target.dimension)) * ~target.discrete
            self._example = self.draws_of(target.constrain(probe.astype(target.dtype)))

    @property
    def bytes_per_draw(self) -> int:
        """Of one chain, roughly, without the statistics."""
        if self.keep is None:
            return 2 * self._target.dimension * self._target.dtype.itemsize
        return sum(values.nbytes for values in self._example.values())

    @property
    def signature(self) -> Any:
        """Tells one `keep` from another. A function is known by its value at one point."""
        if not callable(self.keep):
            return None if self.keep is None else sorted(self.keep)
        values = b"".join(name.encode() + x.tobytes() for name, x in self._example.items())
        return f"a function with digest {hashlib.sha256(values).hexdigest()[:12]}"

    def most_stored(self, num_chains: int) -> int:
        """How many draws of each chain `columns` will ever give."""
        if self.keep is None or self.paths:
            return sys.maxsize
        return max(_STATS_KEPT // num_chains, _LEAST_STATS_KEPT)

    def columns(self, positions: np.ndarray, stats: Arrays) -> Arrays:
        """What to store of the next draws and their statistics."""
        draws = self._of_positions(positions)
        if not draws:
            room = max(self.most_stored(len(positions)) - self.tally.get("draws", 0), 0)
            self.tally = tallied(stats, self.tally)
            stats = {name: x[:, :room] for name, x in stats.items()}
        return draws | {STAT + name: x for name, x in stats.items()}

    def _of_positions(self, positions: np.ndarray) -> Arrays:
        if self.keep is None and not self._is_stored:
            return {POSITION: positions}
        natural = self._target.constrain(positions)
        if self.keep is None:
            return {POSITION: positions, **self.draws_of(natural)}
        self.moments = {
            name: self.moments.get(name, RunningMoments.empty(values)).add(values)
            for name, values in self._target.named(natural).items()
        }
        return self.draws_of(natural)

    def draws_of(self, natural: Any) -> Arrays:
        """The kept columns of the parameters' pytree."""
        if callable(self.keep):
            leaves = self._applied(self.keep, natural)
            named = {display_name(path): values for path, values in leaves.items()}
            self.paths = dict(zip(named, leaves, strict=True))
        else:
            named = self._target.named(natural)
            places = {id(leaf): path for path, leaf in leaves_by_path(natural).items()}
            paths = {name: places[id(leaf)] for name, leaf in named.items()}
            self.paths = paths if self.keep is None else _chosen(paths, self.keep)
        return {DRAW + name: named[name] for name in self.paths}

    def _applied(self, function: Callable[[Any], Any], natural: Any) -> dict[Path, np.ndarray]:
        """Calls of one size, so that JAX compiles each operation once."""
        shape = jax.tree.leaves(natural)[0].shape[:2]
        flat = jax.tree.map(lambda x: x.reshape(shape[0] * shape[1], *x.shape[2:]), natural)
        size = min(1 + _ENTRIES_PER_CALL // self._target.dimension, _MAX_DRAWS_PER_CALL)
        total, results = shape[0] * shape[1], []
        for start in range(0, total, size):
            rows = np.minimum(np.arange(start, start + size), total - 1)
            batch = jax.tree.map(lambda x: jax.device_put(x[rows]), flat)  # noqa: B023
            try:
                results.append(leaves_by_path(jax.vmap(function)(batch)))
            except (TypeError, ValueError, LookupError) as error:
                raise ModelError(
                    f"keep failed with {type(error).__name__}: {error}\nIt gets the parameters of "
                    "one draw, and must use jax.numpy on them."
                ) from error
        joined = {path: np.concat([part[path] for part in results]) for path in results[0]}
        return {path: x[:total].reshape(*shape, *x.shape[1:]) for path, x in joined.items()}


def _chosen(paths: dict[str, Path], wanted: Sequence[str]) -> dict[str, Path]:
    """A name stands for one leaf, or for all that lie under a top-level key."""
    for name in wanted:
        if name not in paths and not any(path[:1] == (name,) for path in paths.values()):
            raise ModelError(
                f"keep names {name!r}, which is no variable. {suggest_name(name, paths)}"
            )
    return {
        name: path
        for name, path in paths.items()
        if name in wanted or (len(path) > 0 and path[0] in wanted)
    }


def tree_from(leaves: dict[Path, np.ndarray]) -> Any:
    """Nested dicts that hold `leaves`, with lists where the keys count up from zero."""
    if () in leaves:
        return leaves[()]
    groups: dict[Any, dict[Path, np.ndarray]] = {}
    for (key, *rest), leaf in leaves.items():
        groups.setdefault(key, {})[tuple(rest)] = leaf
    children = {key: tree_from(group) for key, group in groups.items()}
    is_sequence = children and list(children) == list(range(len(children)))
    return list(children.values()) if is_sequence else children
