"""The first pass over a Model: its shapes, a start, and what its data must satisfy."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import distributions
from bayesjax.distributions import ops
from bayesjax.distributions.base import Distribution
from bayesjax.distributions.scalar_sets import Constraint, is_unbounded
from bayesjax.errors import ModelError
from bayesjax.models.checks import Checks, Claim
from bayesjax.models.graph import Factor, Node, walk
from bayesjax.models.observations import Masked, as_argument, gaps_name, require_shape
from bayesjax.models.sites import Site, sampled_support


class Survey:
    """A function to trace. Beside its results, it notes what does not depend on any number.

    Each latent value is made to depend on an argument. Running the program with that argument
    unknown then shows which checks rest on the data alone.
    """

    def __init__(self, nodes: dict[str, Node], masks: dict[str, np.ndarray], argument: str) -> None:
        self.nodes = nodes
        self.masks = masks
        self.argument = argument  # "init" or "starts"

    def __call__(self, data: Any, args: tuple) -> dict[str, Any]:
        self._data = data
        self._chosen, self._zero, self._to_highest = args
        self._blocks: dict[str, Any] = {}
        self.sites: dict[str, Site] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.checks, self.start_checks = Checks(), Checks()
        self.support_claims: dict[str, range] = {}
        self.is_drawable = True
        try:
            values = walk(self.nodes, data, self._settle)
            others = [
                self._note_other(self.nodes[n], v) for n, v in values.items() if n not in self.sites
            ]
            self.sites = {name: self.sites[name] for name in self.nodes}
            return {
                "blocks": self._blocks,
                "checks": self.checks.results,
                "start_checks": self.start_checks.results,
                "others": others,  # so that their indices are in the program
            }
        finally:
            del self._data, self._chosen, self._zero, self._to_highest, self._blocks
            self.checks.results, self.start_checks.results = [], []

    def _site(self, node: Node, kind: Any, **facts: Any) -> Site:
        children = tuple(name for name, other in self.nodes.items() if node.name in other.parents)
        self.sites[node.name] = Site(node.name, kind, node.parents, children, node.inputs, **facts)
        return self.sites[node.name]

    def _note_other(self, node: Node, value: Any) -> Any:
        kind = "factor" if isinstance(value, Factor) else "derived"
        if node.name in self._data:
            raise ModelError(
                f"`data` names '{node.name}', which is computed from other values and has no "
                "distribution. Leave it out of `data`, or give it a distribution."
            )
        value = value.log_density if isinstance(value, Factor) else value
        self._site(node, kind, shape=getattr(value, "shape", ()))
        return [leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.Array)]

    def _settle(self, node: Node, distribution: Distribution) -> Any:
        given = self._data.get(node.name)
        self.checks.add_parameters(node, distribution)
        shape = distribution.shape if given is None else np.shape(given)
        count = 0 if given is None else self._observe(node, distribution, given)
        is_sampled = given is None or count > 0
        support = sampled_support(distribution, given, count)
        site = self._site(
            node,
            "latent" if given is None else "observed",
            shape=shape,
            event_shape=distribution.event_shape,
            family=type(distribution),
            discrete=distribution.is_discrete,
            constraint=support if is_sampled and not _is_traced(support) else None,
            masked=isinstance(given, Masked),
            num_imputed=count,
        )
        if not site.block:
            return as_argument(distribution, given.values if site.masked else given)
        self.is_drawable &= _is_proper(distribution)
        centre = _centre(distribution)
        if centre is not None:
            centre = ops.broadcast(centre, shape)
            centre = jnp.ravel(centre)[given.order[:count]] if count else centre
        value = as_argument(distribution, self._start(site, support, centre))
        return given.filled(value) if count else value

    def _observe(self, node: Node, distribution: Distribution, given: Any) -> int:
        """Note the checks of an observed variable, and return how many entries to sample."""
        require_shape(node.name, distribution, np.shape(given))
        first = len(self.checks.claims)
        self.checks.add_support(f"data '{node.name}'", distribution, given)
        self.support_claims[node.name] = range(first, len(self.checks.claims))
        mask = self.masks.get(node.name)
        if mask is None or not mask.any():
            return 0
        events = mask.reshape(-1, math.prod(distribution.event_shape))
        is_partial = bool((events.any(axis=1) != events.all(axis=1)).any())
        if not is_partial and not any(node.name in n.parents for n in self.nodes.values()):
            return 0
        if distribution.event_shape and distribution.support.name != "real_vector":
            raise ModelError(
                f"The masked entries of '{node.name}' cannot be sampled one by one under a "
                f"{type(distribution).__name__} distribution. Mask whole vectors of a variable "
                "that no other reads, or give the missing ones a variable of their own."
            )
        if gaps_name(node.name) in self.nodes:
            raise ModelError(f"'{gaps_name(node.name)}' is the name of masked entries. Rename it.")
        self.is_drawable &= not is_partial
        return int(mask.sum())

    def _start(self, site: Site, support: Constraint, centre: Any) -> Any:
        block: Any = site.block
        shape = self.shapes[block] = (site.num_imputed,) if site.num_imputed else site.shape
        try:
            free_shape = support.free_shape(shape)
        except ModelError as error:
            raise ModelError(f"The support of '{site.name}' cannot be sampled: {error}.") from None
        if block in self._chosen:
            free = self._take_chosen(block, support, shape)
        elif site.discrete:
            free = _nearest_whole(support, centre, shape)
        elif centre is None:
            free = np.zeros(free_shape)
        else:
            with np.errstate(all="ignore"):
                free = support.unconstrain(centre)
            free = ops.where(ops.isfinite(free), free, 0.0)
        self._blocks[block] = free
        if not site.discrete:
            return support.constrain(free + self._zero)
        highest = free if is_unbounded(support.high) or site.event_shape else support.high
        return jnp.where(self._to_highest, highest, free)

    def _take_chosen(self, block: str, support: Constraint, shape: tuple[int, ...]) -> Any:
        value = self._chosen[block]
        sizes = zip(reversed(value.shape), reversed(shape), strict=False)
        if value.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
            per_chain = " for each chain" * (self.argument == "starts")
            raise ModelError(
                f"'{block}' has shape {value.shape}{per_chain} in `{self.argument}`, and shape "
                f"{shape} in the model."
            )
        value = ops.broadcast(value, shape)
        free, subject = support.unconstrain(value), f"'{block}' in `{self.argument}`"
        wanted = "inside its support" if _is_traced(support) else support.requirement
        inner = jnp.isfinite(free).all(axis=-1) if support.event_ndim else jnp.isfinite(free)
        for words, holds in ((wanted, support.contains(value)), ("off its bounds", inner)):
            self.start_checks.add(Claim(subject, words, support.event_ndim), holds, value)
        return free


def _is_traced(support: Constraint) -> bool:
    return support.is_traced or any(isinstance(x, jax.core.Tracer) for x in vars(support).values())


def _parts(distribution: Distribution) -> list[Distribution]:
    leaves = jax.tree.leaves(distribution.parameters, lambda x: isinstance(x, Distribution))
    return [leaf for leaf in leaves if isinstance(leaf, Distribution)]


def _is_proper(distribution: Distribution) -> bool:
    is_flat = isinstance(distribution, distributions.Flat)
    return not is_flat and all(map(_is_proper, _parts(distribution)))


def _centre(distribution: Distribution) -> Any:
    """A value in the bulk. The mean would be far out, or missing, under a heavy tail."""
    given = distribution.parameters
    if isinstance(distribution, distributions.LogNormal):
        return ops.exp(given["loc"])
    if isinstance(distribution, distributions.InverseGamma):
        return given["rate"] / given["concentration"]
    if isinstance(distribution, distributions.Categorical):
        return given["probs" if "probs" in given else "logits"].argmax(axis=-1) * 1.0
    if "loc" in given or "scale" in given and not distribution.event_shape:
        return given.get("loc", given.get("scale"))
    parts = _parts(distribution)
    if len(parts) == 1 and not isinstance(distribution, distributions.Mixture):
        inner = _centre(parts[0])
        return inner if np.ndim(inner) <= len(distribution.shape) else None
    try:
        return distribution.mean
    except (ModelError, NotImplementedError):
        return None


def _nearest_whole(support: Constraint, centre: Any, shape: tuple[int, ...]) -> Any:
    centre = np.zeros(shape) if centre is None else ops.where(ops.isfinite(centre), centre, 0.0)
    xp = ops.namespace_of(centre)
    if support.event_ndim:
        # Rounding the running totals keeps the sum of the counts.
        return xp.diff(xp.round(xp.cumsum(centre, axis=-1)), prepend=0)
    return ops.minimum(ops.maximum(xp.round(centre), support.low), support.high)
