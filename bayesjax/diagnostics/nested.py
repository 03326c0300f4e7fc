"""Decide for each parameter whether many short chains, grouped in superchains, have mixed.

The chains of a superchain are independent given their common start. So an analysis of variance of
the chains' means needs no autocorrelation, and works down to one draw a chain.
"""

from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from bayesjax.arrays import Array, namespace
from bayesjax.diagnostics.agreement import nested_scale_reduction
from bayesjax.diagnostics.arrays import pool
from bayesjax.diagnostics.blocks import map_scalars
from bayesjax.diagnostics.mixing import (
    MAX_EXCUSED_RHAT,
    MAX_RHAT,
    Finding,
    Mixing,
    ess_limit,
    exceeds_chance,
    overruled_by_values,
)
from bayesjax.diagnostics.ranks import Ranking

# Evenly spaced draws, this many over all chains, are ample to show an ESS of 400.
_DRAWS_JUDGED = 2**14


def assess_superchains(
    arrays: Sequence[np.ndarray], num_judged: int, count: int, mesh: Mesh | None
) -> Mixing:
    chains, length = arrays[0].shape[:2]
    stride = min(max(chains * length // _DRAWS_JUDGED, 1), length)
    some = [x[:, ::stride] for x in arrays]
    return Mixing(*map_scalars(_assess, some, num_judged, count, mesh=mesh).T)


def _assess(rows: Array, num_judged: int, count: int) -> Array:
    """The columns of `Mixing`."""
    xp, ranking, chains = namespace(rows), Ranking(rows), rows.shape[1]
    series = ranking.scores(), ranking.folded_scores()
    rhat = xp.fmax(*(nested_scale_reduction(x, count) for x in series))
    means = [x.mean(axis=-1).reshape(len(rows), count, -1) for x in series]
    ess = xp.fmin(
        *(chains * pool(x).var(-1) / pool(m).var(-1) for x, m in zip(series, means, strict=True))
    )
    differ = xp.logical_or(*(_superchains_differ(x, num_judged) for x in means))
    is_far = ~(rhat < MAX_EXCUSED_RHAT)
    finding = xp.select(
        [differ & is_far, differ & (rhat > MAX_RHAT), is_far | ~(ess > ess_limit(num_judged))],
        [Finding.SEPARATE, Finding.DISAGREE, Finding.FEW_DRAWS],
        Finding.MIXED,
    )
    odd_chain = abs(means[0].mean(axis=-1)).argmax(axis=-1) * (chains // count)
    return xp.column_stack([overruled_by_values(finding, ranking.ordered), rhat, ess, odd_chain])


def _superchains_differ(means: Array, num_judged: int) -> Array:
    _, count, size = means.shape
    ratio = size * means.mean(axis=-1).var(axis=-1, ddof=1) / means.var(axis=-1, ddof=1).mean(-1)
    return exceeds_chance(ratio, count - 1, count * (size - 1), num_judged)
