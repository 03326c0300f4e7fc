"""R-hat, bulk ESS and tail ESS together, from one sort."""

from collections.abc import Mapping

import numpy as np
from jax.sharding import Mesh

from bayesjax.arrays import Array, namespace
from bayesjax.diagnostics.agreement import rank_rhat
from bayesjax.diagnostics.arrays import split_chains
from bayesjax.diagnostics.blocks import map_scalars
from bayesjax.diagnostics.inputs import holds_whole_numbers
from bayesjax.diagnostics.intervals import sort_draws
from bayesjax.diagnostics.labels import count_scalars
from bayesjax.diagnostics.precision import effective_size, tail_indicators, tail_size
from bayesjax.diagnostics.ranks import Ranking


def least_mixed(
    draws: Mapping[str, np.ndarray], fixed: Mapping[str, np.ndarray], mesh: Mesh | None = None
) -> tuple[float, float]:
    """The least of all bulk and tail ESS, and the greatest R-hat. A frozen scalar has no ESS."""
    arrays = list(draws.values())
    ess, rhat, is_constant = map_scalars(_ess_and_rhat, arrays, mesh=mesh).T
    masks = [np.broadcast_to(fixed.get(name, False), x.shape[2:]) for name, x in draws.items()]
    is_whole = np.concat([np.full(count_scalars(x), holds_whole_numbers(x)) for x in arrays])
    is_judged = ~(np.concat(masks, axis=None) | (is_whole & (is_constant > 0)))
    ess, rhat = np.nan_to_num(ess[is_judged]), np.nan_to_num(rhat[is_judged], nan=np.inf)
    return float(ess.min(initial=np.inf)), float(rhat.max(initial=0))


def _ess_and_rhat(rows: Array) -> Array:
    xp, ranked = namespace(rows), RankedDraws(rows)
    is_constant = ranked.ordered[:, 0] == ranked.ordered[:, -1]
    return xp.column_stack([xp.fmin(ranked.ess_bulk, ranked.ess_tail), ranked.rhat, is_constant])


class RankedDraws:
    """The three diagnostics of (parameter, chain, draw) rows, and the series behind them."""

    def __init__(self, rows: Array) -> None:
        ranking = Ranking(split_chains(rows))
        # Splitting drops the middle of an odd number of draws, but quantiles use them all.
        self.ordered = sort_draws(rows) if rows.shape[-1] % 2 else ranking.ordered
        self.scores = ranking.scores()
        self.folded_scores = ranking.folded_scores()
        self.tails = tail_indicators(rows, self.ordered)
        self.rhat = rank_rhat(self.scores, self.folded_scores)
        self.ess_bulk = effective_size(self.scores)
        self.ess_tail = tail_size(self.tails)
