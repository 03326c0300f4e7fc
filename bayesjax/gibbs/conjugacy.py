"""Finding the variables whose full conditional has a closed form, and working it out."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesjax import distributions as dist
from bayesjax.distributions.scalar_sets import real
from bayesjax.exact import conjugate
from bayesjax.gibbs import statistics
from bayesjax.gibbs.dependence import Reach
from bayesjax.gibbs.lookups import with_late_lookups
from bayesjax.gibbs.point import Point
from bayesjax.gibbs.pooling import Pools
from bayesjax.gibbs.posterior_draws import PosteriorDraw
from bayesjax.gibbs.structure import Structure, entries_of, size_of
from bayesjax.kernels.blocks import Block, block_fields
from bayesjax.models.sites import Site

# A joint draw of coefficients holds their design matrix and factorises their precision.
MAX_COEFFICIENTS, _MAX_DESIGN_ENTRIES = 500, 2**25
# Separate normal variables that share observations are drawn together up to this size.
MAX_JOINED = 64

_NAMES: dict[Any, str] = {
    dist.Beta: "beta",
    dist.Dirichlet: "Dirichlet",
    dist.Gamma: "gamma",
    dist.InverseGamma: "inverse gamma",
    dist.Normal: "normal",
    dist.MultivariateNormal: "normal",
}


class Conjugate(NamedTuple):
    """Variables that are drawn together, and how each site that reads them does so."""

    sites: tuple[Site, ...]
    links: dict[str, Reach]
    is_joint: bool = False
    """The elements are drawn as one multivariate normal."""

    @property
    def description(self) -> str:
        names = ", ".join(site.name for site in self.sites)
        together = f", jointly for {names}" if len(self.sites) > 1 else ", jointly" * self.is_joint
        return f"conjugate {_NAMES[self.sites[0].family]}{together}"


def find_conjugates(structure: Structure) -> list[Conjugate]:
    """The variables for which conjugacy is proved, parents first."""
    found: list[Conjugate] = []
    for site in structure.sampled:
        alone = None if site.masked or site.family not in _NAMES else _prove(structure, (site,))
        if alone is None:
            continue
        for index, earlier in enumerate(found):
            if joined := _join(structure, earlier, alone):
                found[index] = joined
                break
        else:
            found.append(alone)
    return found


def conjugate_block(structure: Structure, pools: Pools, found: Conjugate) -> Block:
    target, sites = structure.target, found.sites
    powers = tuple((reader, reach.form.power) for reader, reach in found.links.items())
    names = tuple(site.name for site in sites)
    posterior = target.lift(
        lambda data, x: _posterior(Point.at(structure.joint, data, x), pools, found),
        target.points[0],
        name=("posterior", names, powers, found.is_joint, *pools.variables.items()),
    )
    where = sites[0].slice if len(sites) == 1 else np.r_[*(site.slice for site in sites)]
    constraint = sites[0].constraint or real
    return PosteriorDraw(*block_fields(where, names[0]), with_late_lookups(posterior), constraint)


def _is_normal(site: Site) -> bool:
    return site.family in (dist.Normal, dist.MultivariateNormal)


def _prove(structure: Structure, sites: tuple[Site, ...]) -> Conjugate | None:
    first, links, by_name = sites[0], {}, structure.joint.site
    for reader in dict.fromkeys(name for site in sites for name in structure.readers(site)):
        read = structure.parameters(reader, *sites)
        if len(read) != 1 or any(reader == site.name for site in sites):
            return None
        ((parameter, links[reader]),) = read.items()
        if not _suits(first, by_name[reader].family, parameter, links[reader]):
            return None
    if not _is_normal(first):
        return Conjugate(sites, links)
    families = [site.family for site in (*sites, *map(by_name.__getitem__, links))]
    size = sum(map(size_of, sites))
    is_separable = size == 1 or all(reach.reads_one for reach in links.values())
    if is_separable and len(sites) == 1 and dist.MultivariateNormal not in families:
        return Conjugate(sites, links)
    rows = sum(entries_of(by_name[reader]) for reader in links)
    is_affordable = size <= MAX_COEFFICIENTS and rows * size <= _MAX_DESIGN_ENTRIES
    return Conjugate(sites, links, is_joint=True) if is_affordable else None


def _suits(site: Site, family: Any, parameter: str, reach: Reach) -> bool:
    """Whether a reader of this family, with this one parameter, keeps the prior's family."""
    if _is_normal(site):
        return family in statistics.LOCATIONS and parameter == "loc" and reach.form.is_affine
    if site.family in (dist.Beta, dist.Dirichlet):
        families = statistics.TRIALS if site.family is dist.Beta else statistics.CATEGORIES
        return family in families and parameter == "probs" and reach.form.is_copy
    rate, power = statistics.RATES.get(family), reach.form.power
    if rate is None or power is None or parameter != rate.parameter:
        return False
    return reach.reads_one and power * rate.exponent == (1 if site.family is dist.Gamma else -1)


def _join(structure: Structure, first: Conjugate, second: Conjugate) -> Conjugate | None:
    """Coefficients of one mean are correlated, and mix slowly if they take turns."""
    sites, shared = first.sites + second.sites, first.links.keys() & second.links.keys()
    if not (shared and all(map(_is_normal, sites))) or sum(map(size_of, sites)) > MAX_JOINED:
        return None
    joined = _prove(structure, sites)
    return joined if joined and not all(joined.links[name].reads_one for name in shared) else None


def _posterior(point: Point, pools: Pools, found: Conjugate) -> dist.Distribution:
    names = [site.name for site in found.sites]
    prior, name = point.distributions[names[0]], names[0]
    if found.is_joint:
        prior = _joint_prior(point, names)
        parts: list[Any] = [statistics.of_coefficients(point, names, r) for r in found.links]
        update: Callable = conjugate.update_coefficients
    elif type(prior) is dist.Normal:
        parts = [statistics.of_mean(point, name, reader) for reader in found.links]
        update = conjugate.update_normal
    elif type(prior) is dist.Beta:
        parts = [statistics.of_trials(point, name, reader) for reader in found.links]
        update = conjugate.update_beta
    elif type(prior) is dist.Dirichlet:
        parts = [statistics.of_categories(point, name, reader) for reader in found.links]
        update = conjugate.update_dirichlet
    else:
        parts, update = list(_rate_statistics(point, pools, found)), conjugate.update_gamma
    totals = (functools.reduce(operator.add, column) for column in zip(*parts, strict=True))
    return update(prior, *totals) if parts else prior


def _rate_statistics(point: Point, pools: Pools, found: Conjugate) -> Iterator[statistics.Pair]:
    for reader, reach in found.links.items():
        assert reach.form.power is not None
        squares = pools.squared_errors(point, reader)
        exposure = None if squares is None else squares / 2
        yield statistics.of_rate(point, found.sites[0].name, reader, reach.form.power, exposure)


def _joint_prior(point: Point, names: list[str]) -> dist.MultivariateNormal:
    """Of all elements of independent normal variables, as one vector."""
    locs, precisions = [], []
    for name in names:
        prior, shape = point.distributions[name], point.joint.site[name].shape
        locs.append(jnp.broadcast_to(prior.loc, shape).ravel())
        if type(prior) is dist.Normal:
            precisions.append(jnp.diag(jnp.broadcast_to(1 / prior.scale**2, shape).ravel()))
            continue
        size = shape[-1]
        each = jnp.broadcast_to(prior.precision_matrix, (*shape, size)).reshape(-1, size, size)
        spread = jnp.einsum("aij,ab->aibj", each, jnp.eye(len(each), dtype=each.dtype))
        precisions.append(spread.reshape(len(each) * size, -1))
    precision = jax.scipy.linalg.block_diag(*precisions)
    return dist.MultivariateNormal(jnp.concat(locs), precision_matrix=precision)
