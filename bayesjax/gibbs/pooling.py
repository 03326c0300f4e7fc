"""Log densities in which many observations of a few parameters enter by their statistics."""

import math
from collections.abc import Iterable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import distributions as dist
from bayesjax.gibbs import statistics
from bayesjax.gibbs.point import Point
from bayesjax.gibbs.structure import Structure, entries_of
from bayesjax.models.joint import total
from bayesjax.models.lifted import Lifted
from bayesjax.models.observations import observed_terms
from bayesjax.models.sites import Site


class Pools:
    """The observed sites whose means follow from one variable and the data."""

    def __init__(self, structure: Structure) -> None:
        self._structure = structure
        self.variables = {
            site.name: variable.name
            for site in structure.joint.sites
            if site.observed and not site.block and (variable := self._variable_of(site))
        }

    def log_density(self, names: Iterable[str]) -> Lifted:
        """The sum of the terms of these sites, as a function of the position."""
        target, joint, names = self._structure.target, self._structure.joint, list(names)

        def function(data: Any, x: jax.Array) -> jax.Array:
            point = Point.at(joint, data, x)
            return total([term for name in names for term in self._terms(point, name)], x)

        return target.lift(
            function, target.points[0], name=("terms", *names, *self.variables.items())
        )

    def squared_errors(self, point: Point, reader: str) -> jax.Array | None:
        """Their sum, for a pooled normal site whose entries share a scale."""
        law = point.distributions[reader]
        if reader not in self.variables or type(law) is not dist.Normal or np.size(law.scale) > 1:
            return None
        name = self.variables[reader]
        precision, weighted_sum = statistics.of_mean(point, name, reader, scale=1.0)
        # Measured from the best fit, no large squares cancel.
        best = jnp.where(precision > 0, weighted_sum / precision, 0)
        least = statistics.errors(point, reader, statistics.location(point, {name: best}, reader))
        return jnp.sum(least**2) + jnp.sum(precision * (point.value(name) - best) ** 2)

    def _terms(self, point: Point, reader: str) -> list[jax.Array]:
        if reader not in self.variables:
            return point.terms(reader)
        law, name = point.distributions[reader], self.variables[reader]
        if type(law) is dist.Poisson:
            count, exposure = statistics.of_rate(point, name, reader, 1.0)
            rate = point.value(name)
            at_one = point.given({name: jnp.ones_like(rate)}, reader)
            constant = observed_terms(at_one, point.data[reader]).sum() + exposure.sum()
            return [constant, count * jnp.log(rate) - exposure * rate]
        squares = self.squared_errors(point, reader)
        if squares is None:
            return point.terms(reader)
        scale, count = jnp.reshape(law.scale, ()), point.where_seen(reader, 1.0).sum()
        return [-squares / (2 * scale**2) - count * jnp.log(scale * math.sqrt(math.tau))]

    def _variable_of(self, reader: Site) -> Site | None:
        structure, is_normal = self._structure, reader.family is dist.Normal
        if not (is_normal or reader.family is dist.Poisson):
            return None
        read = [
            (site, reach)
            for site in structure.sampled
            if (
                reach := structure.parameters(reader.name, site).get("loc" if is_normal else "rate")
            )
        ]
        if len(read) != 1:
            return None
        site, reach = read[0]
        fits = reach.form.is_affine if is_normal else reach.form.power == 1
        is_plain = not site.masked and (is_normal or site.family is dist.Gamma)
        is_smaller = 2 * entries_of(site) <= entries_of(reader)
        return site if fits and is_plain and is_smaller and reach.reads_one_fixed else None
