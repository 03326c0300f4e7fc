"""From a Target to a Gibbs sweep, with the best update that is proved right for each variable."""

from typing import NamedTuple

import numpy as np

from bayesjax import kernels
from bayesjax.gibbs.conjugacy import conjugate_block, find_conjugates
from bayesjax.gibbs.discrete import discrete_block
from bayesjax.gibbs.lookups import with_late_lookups
from bayesjax.gibbs.pooling import Pools
from bayesjax.gibbs.structure import Structure, shape_of, size_of
from bayesjax.kernels.base import Kernel
from bayesjax.kernels.blocks import Block
from bayesjax.models.explanations import is_differentiable
from bayesjax.models.hoisting import hoisted
from bayesjax.models.sites import ModelJoint, Site
from bayesjax.models.target import Target


class Sweep(NamedTuple):
    kernel: Kernel
    updates: dict[str, str]
    """What runs on each variable."""
    bounds: np.ndarray
    """The lowest and highest value of each discrete coordinate, and infinite where unknown."""


def plan_sweep(target: Target) -> Sweep:
    """A sweep over the target's flat vector. Without a Model, it goes by coordinate."""
    bounds = np.repeat([[-np.inf], [np.inf]], target.dimension, axis=1)
    if not isinstance(target.joint, ModelJoint):
        updates = dict.fromkeys(target.layout.slices, "slice")
        return Sweep(kernels.slice(target.density), updates, bounds)
    structure = Structure(target)
    pools, blocks, updates = Pools(structure), [], {}
    # Labels go first, so that the starting values of the continuous variables choose the mode.
    for site in (site for site in structure.sampled if site.discrete):
        block, updates[str(site.block)] = discrete_block(structure, site)
        blocks.append(block)
        for side, bound in enumerate(() if site.event_shape else structure.bounds(site)):
            if bound is not None:
                bounds[side, site.slice] = np.broadcast_to(bound, shape_of(site)).ravel()
    # Children go before parents, since the data pull them from a poor start.
    for found in reversed(find_conjugates(structure)):
        blocks.append(conjugate_block(structure, pools, found))
        updates |= {site.name: found.description for site in found.sites}
    if rest := [site for site in structure.sampled if site.block not in updates]:
        block, description = _general_block(structure, pools, rest)
        blocks.append(block)
        updates |= {str(site.block): description for site in rest}
    kernel = kernels.gibbs(with_late_lookups(pools.log_density(structure.joint.site)), blocks)
    written = {name: updates.get(name, "constant") for name in target.layout.slices}
    return Sweep(hoisted(kernel), written, bounds)


def _general_block(structure: Structure, pools: Pools, sites: list[Site]) -> tuple[Block, str]:
    target = structure.target
    density = pools.log_density(dict.fromkeys(n for site in sites for n in structure.terms(site)))
    mask = np.zeros(target.dimension, bool)
    for site in sites:
        mask[site.slice] = True
    # For one number, a slice mixes as well as NUTS, and compiles sooner.
    by_gradient = target.density.has_gradient or (
        sum(map(size_of, sites)) > 1 and is_differentiable(density, target.points[0])
    )
    kernel, description = (kernels.nuts, "NUTS") if by_gradient else (kernels.slice, "slice")
    name = ", ".join(str(site.block) for site in sites)
    return kernels.block(mask, kernel, logdensity=density, name=name), description
