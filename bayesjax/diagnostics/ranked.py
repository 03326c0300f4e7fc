"""R-hat, bulk ESS and tail ESS together, from one sort."""

from collections.abc import Mapping

import numpy as np

from bayesjax.diagnostics.agreement import rank_rhat
from bayesjax.diagnostics.arrays import split_chains
from bayesjax.diagnostics.blocks import map_on_host
from bayesjax.diagnostics.inputs import holds_whole_numbers
from bayesjax.diagnostics.intervals import sort_draws
from bayesjax.diagnostics.precision import effective_size, tail_indicators, tail_size
from bayesjax.diagnostics.ranks import Ranking


def least_mixed(
    draws: Mapping[str, np.ndarray], fixed: Mapping[str, np.ndarray]
) -> tuple[float, float]:
    """The least of all bulk and tail ESS, and the greatest R-hat. A frozen scalar has no ESS."""

    def assess(rows: np.ndarray) -> np.ndarray:
        ranked = RankedDraws(rows)
        return np.column_stack([np.fmin(ranked.ess_bulk, ranked.ess_tail), ranked.rhat])

    def is_certain(x: np.ndarray) -> np.ndarray | bool:
        return holds_whole_numbers(x) and (x == x[0, 0]).all(axis=(0, 1))

    masks = [
        np.broadcast_to(fixed.get(name, False) | is_certain(x), x.shape[2:])
        for name, x in draws.items()
    ]
    ess, rhat = map_on_host(assess, list(draws.values()))[~np.concat(masks, axis=None)].T
    ess, rhat = np.nan_to_num(ess), np.nan_to_num(rhat, nan=np.inf)
    return float(ess.min(initial=np.inf)), float(rhat.max(initial=0))


class RankedDraws:
    """The three diagnostics of (parameter, chain, draw) rows, and the series behind them."""

    def __init__(self, rows: np.ndarray) -> None:
        ranking = Ranking(split_chains(rows))
        # Splitting drops the middle of an odd number of draws, but quantiles use them all.
        self.ordered = sort_draws(rows) if rows.shape[-1] % 2 else ranking.ordered
        self.scores = ranking.scores()
        self.folded_scores = ranking.folded_scores()
        self.tails = tail_indicators(rows, self.ordered)
        self.rhat = rank_rhat(self.scores, self.folded_scores)
        self.ess_bulk = effective_size(self.scores)
        self.ess_tail = tail_size(self.tails)
