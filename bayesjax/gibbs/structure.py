"""What one trace of a Model proves about how its terms and parameters read each variable."""

import math
from typing import Any

import numpy as np

from bayesjax.gibbs.dependence import Dependence, Reach
from bayesjax.gibbs.point import Point
from bayesjax.gibbs.statistics import FAMILIES
from bayesjax.models.sites import ModelJoint, Site, sampled_support
from bayesjax.models.target import Target


class Structure:
    """`sampled` holds the sites that have coordinates, parents first."""

    def __init__(self, target: Target) -> None:
        assert isinstance(target.joint, ModelJoint)
        self.target, self.joint = target, target.joint
        self.sampled = [site for site in target.sites if size_of(site)]
        free = {p.name: np.zeros(p.free_shape) for p in target.layout.parameters}
        natural = {p.name: np.zeros(p.shape) for p in target.layout.parameters}
        everything = target.lift(self._everything, free, natural, name="structure")
        self._dependence = Dependence(everything)
        self._free, self._natural = self._dependence.arguments
        self._found: dict[tuple[int, ...], Any] = {}

    def terms(self, site: Site) -> dict[str, list[Reach | None]]:
        """How each of `Point.terms` reads the site's coordinates, for the sites where some do."""
        terms = self._on(self._free[site.block])["terms"]
        return {name: found for name, found in terms.items() if any(r is not None for r in found)}

    def readers(self, site: Site) -> list[str]:
        """The other sites whose terms change with it."""
        return [name for name in self.terms(site) if name != site.name]

    def parameters(self, reader: str, *sites: Site) -> dict[str, Reach]:
        """Those of `reader` that depend on the values of `sites`. Only for conjugate families."""
        found = self._on(*(self._natural[site.block] for site in sites))["parameters"]
        return {name: reach for name, reach in found.get(reader, {}).items() if reach is not None}

    def bounds(self, site: Site) -> tuple[Any, Any]:
        """Of a discrete site, where the data alone decide them. For vectors, high is the total."""
        return self._dependence.results["bounds"][site.name]

    def _on(self, *numbers: int) -> Any:
        if numbers not in self._found:
            self._found[numbers] = self._dependence.on(numbers)
        return self._found[numbers]

    def _everything(self, data: Any, free: dict, natural: dict) -> dict[str, Any]:
        point, sites = Point(self.joint, data, free), self.joint.sites
        _, distributions = self.joint.evaluate(data, natural)

        def bounds(site: Site) -> tuple[Any, Any]:
            distribution = distributions[site.name]
            if site.event_shape:
                return 0.0, getattr(distribution, "total_count", np.inf)
            support = sampled_support(distribution, data.get(site.name), site.num_imputed)
            return support.low, support.high

        return {
            "terms": {site.name: point.terms(site.name) for site in sites},
            "parameters": {
                site.name: distributions[site.name].parameters
                for site in sites
                if site.family in FAMILIES
            },
            "bounds": {site.name: bounds(site) for site in self.sampled if site.discrete},
        }


def size_of(site: Site) -> int:
    """Its number of coordinates."""
    return site.slice.stop - site.slice.start


def shape_of(site: Site) -> tuple[int, ...]:
    """Of the values that are sampled."""
    return (site.num_imputed,) if site.num_imputed else site.shape


def entries_of(site: Site) -> int:
    return math.prod(site.shape)
