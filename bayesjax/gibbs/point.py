"""A Model at one position, inside a trace."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax.models.observations import observed_terms
from bayesjax.models.sites import ModelJoint


class Point:
    """The value and the distribution of every site, from the free values of each block."""

    def __init__(self, joint: ModelJoint, data: Any, blocks: Mapping[str, Any]) -> None:
        self.joint, self.data = joint, data
        self.dtype = jnp.result_type(float, *blocks.values())
        self.values, self.distributions, _, self._jacobians = joint.from_blocks(data, blocks)

    @classmethod
    def at(cls, joint: ModelJoint, data: Any, x: jax.Array) -> "Point":
        return cls(joint, data, joint.blocks(x))

    def value(self, name: str) -> jax.Array:
        """In floats, even if it is discrete."""
        return jnp.asarray(self.values[name], self.dtype)

    def terms(self, name: str) -> list[jax.Array]:
        """A site's share of the log density, Jacobian included, with no sum over its entries."""
        site, value = self.joint.site[name], self.values[name]
        if site.kind in ("derived", "factor"):
            return [jnp.asarray(value.log_density, self.dtype)] if site.kind == "factor" else []
        distribution = self.distributions[name]
        if not site.block:
            terms = observed_terms(distribution, self.data[name])
        elif site.discrete or site.num_imputed:
            terms = distribution.log_prob(value)
        else:
            # A value that has rounded onto its bound is no pole of the posterior.
            terms = distribution.unchecked_log_prob(value)
            terms = jnp.where(terms == np.inf, -np.inf, terms)
        jacobians = [self._jacobians[name]] if name in self._jacobians else []
        return [jnp.asarray(terms, self.dtype), *jacobians]

    def where_seen(self, name: str, amounts: Any) -> jax.Array:
        """`amounts` for each entry of a site, with zeros where its data are missing."""
        site = self.joint.site[name]
        amounts = jnp.broadcast_to(jnp.asarray(amounts, self.dtype), site.shape)
        if not site.masked or site.num_imputed:
            return amounts
        return jnp.where(self.data[name].seen, amounts, 0)

    def given(self, changes: Mapping[str, Any], name: str) -> Any:
        """The distribution of a site if some variables had other natural values."""
        values, changed = {**self.values, **changes}, set(changes)
        for site in self.joint.sites:
            if site.kind == "derived" and not changed.isdisjoint(site.parents):
                values[site.name] = self.joint.distribution(site.name, values)
                changed.add(site.name)
        return self.joint.distribution(name, values)
