"""Decide for each parameter whether its chains have mixed.

A parameter passes if it meets the usual limits on R-hat and ESS. Among thousands of healthy
parameters some miss them by chance, so a miss gets a second look with two separate questions:
do the chains hold enough information, and do they differ by more than that information explains?
Both use each chain's own autocorrelation. The usual ESS falls when chains disagree, so widening
a limit by it would excuse any disagreement.
"""

from collections.abc import Sequence
from enum import IntEnum
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from bayesjax.arrays import Array, namespace
from bayesjax.diagnostics.agreement import variance_ratio
from bayesjax.diagnostics.blocks import map_scalars
from bayesjax.diagnostics.precision import effective_size
from bayesjax.diagnostics.ranked import RankedDraws

MAX_RHAT = 1.01
MIN_ESS = 400
# One chain among hundreds barely moves R-hat, so its own distance from the rest has a limit, in sd.
MAX_CHAIN_OFFSET = 0.5
# Chance may explain a larger R-hat in very short chains, but they are then too short to trust.
MAX_EXCUSED_RHAT = 1.1
# The chance that one of the tests below fails some parameter of a healthy run.
FALSE_ALARMS_PER_TEST = 0.0005
# How far the ESS limit falls, in logs, per standard normal unit of widening.
ESS_NOISE = 0.25
# A half chain with this ESS has explored the region that it is in.
MIXED_CHAIN_ESS = 10
# Runs of rejections give one chain's mean heavier tails than a normal has.
OFFSET_SLACK = 1.4


class Finding(IntEnum):
    MIXED = 0
    NOT_FINITE = 1
    CONSTANT = 2
    FROZEN_CHAIN = 3
    SEPARATE = 4  # each chain mixes well, somewhere else
    DISAGREE = 5
    FEW_DRAWS = 6


class Mixing(NamedTuple):
    """One entry per parameter."""

    finding: np.ndarray
    rhat: np.ndarray
    ess: np.ndarray  # the smaller of bulk and tail
    odd_chain: np.ndarray  # the frozen one, or the furthest from the rest


def assess_mixing(arrays: Sequence[np.ndarray], num_judged: int, mesh: Mesh | None) -> Mixing:
    """Assess every scalar of `arrays`."""
    return Mixing(*map_scalars(_assess, arrays, num_judged, mesh=mesh).T)


def critical_score(num_tests: int) -> float:
    """What the largest of this many standard normals rarely exceeds."""
    return -NormalDist().inv_cdf(FALSE_ALARMS_PER_TEST / num_tests)


def exceeds_chance(
    ratio: Array, freedom_above: float, freedom_below: float | Array, num_tests: int
) -> Array:
    """An F test of a ratio of variances, with Paulson's normal approximation."""
    xp = namespace(ratio)
    root, noise_above, noise_below = xp.cbrt(ratio), 2 / 9 / freedom_above, 2 / 9 / freedom_below
    excess = root * (1 - noise_below) - (1 - noise_above)
    limit = critical_score(num_tests) * xp.sqrt(noise_above + root**2 * noise_below)
    return (excess > limit) | xp.isposinf(ratio)


def ess_limit(num_judged: int) -> float:
    """`MIN_ESS`, lowered by as much as the smallest of this many estimates falls by chance."""
    return MIN_ESS * float(np.exp(-ESS_NOISE * (critical_score(num_judged) - critical_score(1))))


def overruled_by_values(finding: Array, ordered: Array) -> Array:
    """Draws that are constant or not finite say more than their mixing does."""
    xp, lowest, highest = namespace(ordered), ordered[:, 0], ordered[:, -1]
    finding = xp.where(lowest == highest, Finding.CONSTANT, finding)
    return xp.where(xp.isfinite(lowest) & xp.isfinite(highest), finding, Finding.NOT_FINITE)


def _assess(rows: Array, num_judged: int) -> Array:
    """The columns of `Mixing`."""
    xp, ranked = namespace(rows), RankedDraws(rows)
    ess = xp.minimum(ranked.ess_bulk, ranked.ess_tail)
    offsets = xp.maximum(_chain_offsets(ranked.scores), _chain_offsets(ranked.folded_scores))
    passes = (ranked.rhat < MAX_RHAT) & (ess > MIN_ESS) & (offsets.max(axis=-1) < MAX_CHAIN_OFFSET)
    finding = xp.full(len(rows), Finding.MIXED)
    if xp is not np:  # a compiled program cannot pick out the misses
        finding = xp.where(passes, finding, _second_look(ranked, slice(None), num_judged))
    elif not passes.all():
        finding[~passes] = _second_look(ranked, ~passes, num_judged)
    is_frozen = _frozen_chains(rows, ranked.ordered)
    finding = xp.where(is_frozen.any(axis=-1), Finding.FROZEN_CHAIN, finding)
    odd_chain = xp.where(is_frozen, xp.inf, offsets).argmax(axis=-1)
    return xp.column_stack(
        [overruled_by_values(finding, ranked.ordered), ranked.rhat, ess, odd_chain]
    )


def _second_look(ranked: RankedDraws, chosen: np.ndarray | slice, num_judged: int) -> Array:
    xp = namespace(ranked.scores)
    series = [x[chosen] for x in (ranked.scores, ranked.folded_scores, *ranked.tails)]
    sizes = [effective_size(x, between_chains=False) for x in series]
    is_enough = xp.stack([sizes[0], *sizes[2:]]).min(axis=0) > ess_limit(num_judged)
    differ = xp.stack(
        [_chains_differ(x, size, num_judged) for x, size in zip(series, sizes, strict=True)]
        + [_one_chain_differs(series[k], sizes[k], num_judged) for k in (0, 1)]
    ).any(axis=0)
    is_far = ~(ranked.rhat[chosen] < MAX_EXCUSED_RHAT)
    each_mixes = sizes[0] > MIXED_CHAIN_ESS * series[0].shape[1]
    return xp.select(
        [differ & is_far & each_mixes, differ, is_far | ~is_enough],
        [Finding.SEPARATE, Finding.DISAGREE, Finding.FEW_DRAWS],
        Finding.MIXED,
    )


def _chains_differ(halves: Array, size: Array, num_judged: int) -> Array:
    """An F test of the half chains' means."""
    expected = _variance_of_mean(halves, size)
    # The ESS has one degree of freedom per five effective draws, and a bias in short chains that
    # does not average out over many of them.
    freedom = 1 / (5 / size + (0.1 + namespace(size).minimum(expected, 0.1)) ** 2 / 2)
    ratio = variance_ratio(halves) / expected
    return exceeds_chance(ratio, halves.shape[1] - 1, freedom, num_judged)


def _one_chain_differs(halves: Array, size: Array, num_judged: int) -> Array:
    error = (_variance_of_mean(halves, size) / 2) ** 0.5
    limit = OFFSET_SLACK * critical_score(halves.shape[1] * num_judged) * error
    return _chain_offsets(halves).max(axis=-1) > namespace(size).maximum(limit, MAX_CHAIN_OFFSET)


def _variance_of_mean(halves: Array, size: Array) -> Array:
    """For one of the half chains that share an ESS of `size`, in units of the draws' variance."""
    _, chains, draws = halves.shape
    # Antithetic draws get no credit: in a short chain they cancel less than their ESS suggests.
    naive = namespace(size).maximum(chains / size, 1 / draws)
    # Centring a chain on its own mean hides some autocorrelation, the more the shorter it is.
    return naive * (1 + 6 * naive)


def _chain_offsets(halves: Array) -> Array:
    """The distance of each whole chain's mean from the overall mean."""
    means = halves.reshape(len(halves), halves.shape[1] // 2, -1).mean(axis=-1)
    return abs(means - means.mean(axis=-1, keepdims=True))


def _frozen_chains(rows: Array, ordered: Array) -> Array:
    """Constant chains, unless the parameter is discrete and some other chain moves."""
    is_still = (rows == rows[..., :1]).all(axis=-1)
    if namespace(rows) is np and not is_still.any():
        return is_still
    is_continuous = (ordered[:, 1:] != ordered[:, :-1]).mean(axis=-1) > 0.05
    return is_still & (is_continuous | is_still.all(axis=-1))[:, None]
