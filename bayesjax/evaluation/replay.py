"""A Model run forward once for each draw, with some values kept and the others drawn."""

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import streams
from bayesjax.arguments import key_words
from bayesjax.distributions.base import Distribution
from bayesjax.errors import ModelError
from bayesjax.evaluation.streams import Arrays, Stream
from bayesjax.models import observations
from bayesjax.models.graph import Node, walk
from bayesjax.models.lifted import Lifted
from bayesjax.models.model import Model
from bayesjax.models.observations import as_argument, gaps_name
from bayesjax.models.sites import Site
from bayesjax.models.target import Target
from bayesjax.trees import suggest_name

# What to record, given the data, every value and every distribution.
Reader = Callable[[Mapping[str, Any], dict[str, Any], dict[str, Distribution]], Any]


@dataclass(frozen=True, eq=False)
class Replay:
    """`target` supplies the model, its inputs and the shapes.

    Attributes:
        kept: Values on the natural scale, of shape `leading + ...`.
        drawn: The variables to draw. Those neither kept nor drawn come from the data.
    """

    target: Target
    kept: Arrays
    leading: tuple[int, ...]
    drawn: Collection[str] = field(default_factory=frozenset)
    key: Any = 0

    def stream(self, reader: Reader, name: Hashable = None) -> Stream:
        """The named results of `reader` at each draw, in the order of the model."""
        order = list(self.target.source.variables)
        return Stream.of_function(self.function(reader, name), self.points(), order)

    def function(self, reader: Reader, name: Hashable = None) -> Lifted:
        """`reader` as a function of one of `points`. `name` is as for `Target.lift`."""
        shapes = {name: x.shape[len(self.leading) :] for name, x in self.kept.items()}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()], dtype=int).tolist()
        words: Any = np.array(key_words(self.key))[-2:]

        def at_draw(data: Any, words: jax.Array, point: jax.Array) -> Any:
            *pieces, index = jnp.split(point, ends)
            kept = {n: x.reshape(shapes[n]) for n, x in zip(shapes, pieces, strict=True)}

            def key_for(node: Node) -> jax.Array:
                key = jax.random.wrap_key_data(words, impl="threefry2x32")
                return streams.fold(streams.fold(key, node.position), index[0])

            return jax.tree.map(jnp.asarray, reader(data, *self._walk(data, kept, key_for)))

        point = np.zeros(max(ends, default=0) + 1, self.target.dtype)
        name = name and (name, tuple(shapes.items()), frozenset(self.drawn))
        function = self.target.lift(at_draw, words, point, name=name)
        inputs = jax.tree.structure((point,))
        return replace(function, constants=(*function.constants, words), inputs=inputs)

    def points(self) -> np.ndarray:
        """The kept values of each draw in one vector, which ends with the number of the draw."""
        count = math.prod(self.leading)
        columns = [x.reshape(count, -1) for x in self.kept.values()]
        rows = np.hstack([*columns, np.arange(count)[:, None]], dtype=self.target.dtype)
        return rows.reshape(*self.leading, rows.shape[-1])

    def values(self, names: Iterable[str]) -> Stream:
        names = tuple(names)
        return self.stream(lambda data, values, _: {n: values[n] for n in names}, ("values", names))

    def terms(self, names: Iterable[str]) -> Stream:
        """The log densities of the data's values of `names`, with zeros where they are masked."""
        names = tuple(names)
        return self.stream(
            lambda data, _, laws: {n: observations.observed_terms(laws[n], data[n]) for n in names},
            ("observed terms", names),
        )

    def moments(self, names: Iterable[str], moment: str) -> Stream:
        """The "mean" or "variance" of each variable given its parents."""
        sites, names = sites_of(self.target, "This"), tuple(names)
        return self.stream(
            lambda data, _, laws: {
                name: jnp.broadcast_to(getattr(laws[name], moment), sites[name].shape)
                for name in names
            },
            (moment, names),
        )

    def _walk(self, data: Any, kept: dict[str, Any], key_for: Callable) -> tuple[dict, dict]:
        sites, laws = sites_of(self.target, "This"), {}

        def settle(node: Node, law: Distribution) -> Any:
            name, site, given = node.name, sites[node.name], data.get(node.name)
            laws[name] = law
            if name in self.drawn:
                return node.attempt(observations.draw, law, key_for(node), site.shape)
            if name in kept:
                return as_argument(law, kept[name])
            if not site.num_imputed:
                return as_argument(law, given.values if site.masked else given)
            if gaps_name(name) in kept:
                return as_argument(law, given.filled(kept[gaps_name(name)]))
            fresh = node.attempt(observations.draw, law, key_for(node), site.shape)
            return as_argument(law, jnp.where(given.seen, given.values, fresh))

        return walk(self.target.source.nodes, data, settle), laws


def sites_of(target: Target, feature: str) -> dict[str, Site]:
    """The variables of a `Model` by name, parents first."""
    if not isinstance(target.source, Model):
        raise ModelError(
            f"{feature} needs a bj.Model, whose distributions say how to simulate the data, and "
            f"got a {type(target.source).__name__}. Write the model as one, or work from fit.draws."
        )
    return {site.name: site for site in target.sites}


def outcomes(sites: dict[str, Site]) -> list[str]:
    """The observed variables that are no input to another observation."""
    evidence = {name for name, site in sites.items() if site.kind in ("observed", "factor")}
    return [
        name
        for name, site in sites.items()
        if site.observed and evidence.isdisjoint(descendants(sites, [name]) - {name})
    ]


def descendants(sites: dict[str, Site], names: Iterable[str]) -> set[str]:
    """`names`, and all that depends on them."""
    found = set(names)
    for name, site in sites.items():
        if not found.isdisjoint(site.parents):
            found.add(name)
    return found


def own_data(target: Target) -> dict[str, Any]:
    """The target's copy of the data, which later changes to the user's arrays have not reached."""
    return target.joint.as_given(target.numbers.rebuild(target.numbers.arrays))


def choose_names(argument: str, names: Any, known: Collection[str], what: str) -> list[str]:
    """`names`, one or several, as a list of members of `known`."""
    chosen = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in chosen:
        if not isinstance(name, str) or name not in known:
            raise ModelError(
                f"`{argument}` names {name!r}, which is not {what}. {suggest_name(name, known)}"
            )
    return list(dict.fromkeys(chosen))
