"""A Model whose data are known, as a function of the unconstrained vector."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.ops import Shape
from bayesjax.distributions.scalar_sets import Constraint, Integers, between, is_unbounded, real
from bayesjax.models import checks, observations
from bayesjax.models.graph import Factor, Node, walk
from bayesjax.models.joint import Joint, Terms, total
from bayesjax.models.layout import Layout
from bayesjax.models.observations import Masked, as_argument, gaps_name
from bayesjax.models.recording import map_points
from bayesjax.models.sketches import take_sketch


@dataclass(frozen=True)
class Site:
    """One variable of a Model, with its data known.

    Attributes:
        parents: The variables that its function reads, derived ones included.
        inputs: The other data that it reads.
        shape: Of its value. For an observed variable, the distribution's shape broadcasts to this.
        family: The class of its distribution.
        constraint: The map from its coordinates to its value. None if it has no coordinates, or if
            the bounds follow parents or data: then use the `support` of its distribution.
        masked: Whether its data are a masked array.
        num_imputed: How many masked entries are sampled, under the name `block`.
        slice: Its coordinates in the unconstrained vector.
    """

    name: str
    kind: Literal["latent", "observed", "derived", "factor"]
    parents: tuple[str, ...]
    children: tuple[str, ...]
    inputs: tuple[str, ...]
    shape: Shape = ()
    event_shape: Shape = ()
    family: type | None = None
    discrete: bool = False
    constraint: Constraint | None = None
    masked: bool = False
    num_imputed: int = 0
    slice: slice = field(default_factory=lambda: slice(0, 0))

    @property
    def observed(self) -> bool:
        return self.kind == "observed"

    @property
    def block(self) -> str | None:
        """The name under which it is sampled, if it is."""
        if self.num_imputed:
            return gaps_name(self.name)
        return self.name if self.kind == "latent" else None


class ModelJoint(Joint):
    """The `joint` of a Model's Target. Its methods are for use inside `target.lift`."""

    def __init__(
        self,
        model: Any,
        layout: Layout,
        sites: list[Site],
        verified: set[str],
        drawable: bool,
        sketch: Hashable,
    ) -> None:
        self.code, self.nodes = model, model.nodes
        self.layout, self.sites = layout, tuple(sites)
        self.site = {site.name: site for site in sites}
        self._verified = verified  # observations that are known to lie in the support
        self._of_model = sketch
        self.sketch = sketch and (sketch, frozenset(verified), *(s.num_imputed for s in sites))
        varying: set[str] = set()
        for site in sites:
            if site.block or not varying.isdisjoint(site.parents):
                varying.add(site.name)
        written = [self.site[name] for name in model.variables if name in varying]
        derived = [site for site in written if site.kind == "derived"]
        self.derived = tuple(site.name for site in derived if not site.name.startswith("_"))
        self.discrete = tuple(site.block for site in sites if site.block and site.discrete)
        if self.derived or self.discrete or any(s.block and not s.constraint for s in sites):
            shown = (site for site in written if site.block or site.name in self.derived)
            self.recorded = tuple(site.block or site.name for site in shown)
        self.draw_prior = self._draw_prior if drawable else None

    def evaluate(self, data: Any, sampled: Mapping[str, Any]) -> tuple[dict, dict]:
        """The data and the value of every site, and the distribution of each that has one.

        `sampled` holds the natural value of each block, as `target.natural(x)` does.
        """
        return self._walk(data, lambda site, *_: sampled[site.block])

    def distribution(self, name: str, values: Mapping[str, Any]) -> Any:
        """The distribution, `Factor` or derived value of one site, given its parents and inputs."""
        return self.nodes[name].evaluate(values)

    def unconstrain(self, data: Any, sampled: Mapping[str, Any]) -> jax.Array:
        """The vector `x` at which each block has the given natural value."""
        return self._pack(data, lambda site, _: sampled[site.block])

    def terms(self, data: Any, x: jax.Array) -> Terms:
        values, distributions, sampled, jacobians = self._unpack(data, x)
        derived = {name: jnp.asarray(values[name]) for name in self.derived}
        terms = Terms(sampled | derived, jacobians, [], {}, [])
        for name, site in self.site.items():
            if site.kind == "factor":
                terms.factors.append(values[name].log_density)
            elif site.kind != "derived":
                arguments = (terms, site, distributions[name], values[name], data.get(name), x)
                self.nodes[name].attempt(self._add_terms, *arguments)
        return terms

    def observed(self, data: Any) -> dict[str, np.ndarray]:
        given = self.as_given(data)
        return {site.name: given[site.name] for site in self.sites if site.observed}

    def as_given(self, data: Any) -> Any:
        return {name: x.to_numpy() if isinstance(x, Masked) else x for name, x in data.items()}

    def is_as_sketched(self, numbers: Any, dtype: np.dtype) -> bool:
        return bool(self.sketch) and self._of_model == take_sketch(self.code, numbers, dtype)

    def blame(self, target: Any, x: np.ndarray) -> str | None:
        found = checks.Checks()

        def examine(data: Any, x: jax.Array) -> Any:
            found.clear()
            values, distributions, *_ = self._unpack(data, x)
            for name, node in self.nodes.items():
                if name in distributions:
                    value = values[name] if self.site[name].block else data[name]
                    found.add_parameters(node, distributions[name])
                    found.add_support(f"'{name}'", distributions[name], value)
                    found.add_terms(name, observations.observed_terms(distributions[name], value))
                elif isinstance(values[name], Factor):
                    found.add_terms(name, values[name].log_density)
            return found.results

        results = map_points(target.lift(examine, x), x[None])
        return checks.first_faults(found.claims, results, 1)[0]

    def _walk(self, data: Any, choose: Callable) -> tuple[dict, dict]:
        """`choose(site, distribution, support)` gives the natural value of a block."""
        distributions = {}

        def settle(node: Node, distribution: Distribution) -> Any:
            site, given = self.site[node.name], data.get(node.name)
            distributions[node.name] = distribution
            if not site.block:
                return as_argument(distribution, given.values if site.masked else given)
            support = sampled_support(distribution, given, site.num_imputed)
            value = as_argument(distribution, choose(site, distribution, support))
            return given.filled(value) if site.masked else value

        return {**data, **walk(self.nodes, data, settle)}, distributions

    def _unpack(self, data: Any, x: jax.Array) -> tuple[dict, dict, dict, list]:
        values, distributions, sampled, jacobians = self.from_blocks(data, self.blocks(x))
        return values, distributions, sampled, list(jacobians.values())

    def blocks(self, x: Any) -> dict[str, Any]:
        """The free values of each block."""
        return dict(zip(self.layout.slices, self.layout.split(x), strict=True))

    def from_blocks(self, data: Any, blocks: Mapping[str, Any]) -> tuple[dict, dict, dict, dict]:
        """`evaluate` at free values, then the natural ones, and the log Jacobians by site."""
        sampled, jacobians = {}, {}

        def constrain(site: Any, distribution: Distribution, support: Constraint) -> Any:
            free = blocks[site.block]
            sampled[site.block] = as_argument(distribution, support.constrain(free))
            if ops.in_jax(jacobian := support.log_jacobian(free)):
                jacobians[site.name] = jacobian
            return sampled[site.block]

        return *self._walk(data, constrain), sampled, jacobians

    def _add_terms(
        self, terms: Terms, site: Site, distribution: Distribution, value: Any, given: Any, x: Any
    ) -> None:
        if site.num_imputed:
            every, ndim = distribution.log_prob(value), len(site.event_shape)
            seen = given.seen_events(ndim)
            some = given.seen.any(axis=tuple(range(-ndim, 0))) if ndim else seen
            terms.pointwise[site.name] = jnp.where(seen, every, 0)
            terms.priors.append(jnp.where(some, 0, every))
            terms.factors.extend([jnp.where(some & ~seen, every, 0)] if ndim else [])
        elif site.observed:
            checked = site.name not in self._verified
            every = observations.observed_terms(distribution, given, checked=checked)
            terms.pointwise[site.name] = jnp.asarray(every, x.dtype)
        elif site.discrete:
            terms.priors.append(distribution.log_prob(value))
        else:
            term = total([distribution.unchecked_log_prob(value)], x)
            support = distribution.support
            if support is not real and not getattr(support, "closed", False):
                # A value that has rounded onto its bound is no pole of the posterior.
                term = jnp.where(term == np.inf, -np.inf, term)
            terms.priors.append(term)

    def _draw_prior(self, data: Any, key: jax.Array) -> jax.Array:
        def choose(site: Site, distribution: Distribution) -> jax.Array:
            own_key = jax.random.fold_in(key, self.nodes[site.name].position)
            draws = observations.draw(distribution, own_key, site.shape)
            return (
                draws.ravel()[data[site.name].order[: site.num_imputed]] if site.masked else draws
            )

        return self._pack(data, choose)

    def _pack(self, data: Any, choose: Callable) -> jax.Array:
        blocks = {}

        def unconstrain(site: Site, distribution: Distribution, support: Constraint) -> Any:
            value = jnp.asarray(choose(site, distribution))
            free = support.unconstrain(value.astype(float))
            blocks[site.block] = (
                free if site.discrete or support is real else _inside(support, free)
            )
            return value

        self._walk(data, unconstrain)
        return jnp.concat([blocks[name].ravel() for name in self.layout.slices])


def sampled_support(distribution: Distribution, given: Any, num_imputed: int) -> Constraint:
    """The support of a latent variable, or of the missing entries of an observed one."""
    support = distribution.support
    if not num_imputed:
        return support
    if support.event_ndim:
        return real
    if not (np.ndim(support.low) or np.ndim(support.high)):
        return support

    def in_gaps(bound: Any) -> Any:
        if is_unbounded(bound) or not np.ndim(bound):
            return bound
        return jnp.broadcast_to(bound, given.shape).ravel()[given.order[:num_imputed]]

    low, high = in_gaps(support.low), in_gaps(support.high)
    return Integers(low, high) if support.is_discrete else between(low, high, closed=False)


def _inside(support: Constraint, free: jax.Array) -> jax.Array:
    """A value that rounded onto a bound, or overflowed, is put just inside its support."""
    limits = np.finfo(free.dtype)
    is_open_ended = is_unbounded(support.low) or is_unbounded(support.high)
    highest = np.log(limits.max) - 1 if is_open_ended else -np.log(limits.eps)
    return jnp.nan_to_num(free, nan=np.nan, neginf=np.log(limits.tiny) + 1, posinf=highest)
