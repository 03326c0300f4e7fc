"""Moments of draws that are not kept, and what the means of their batches say of mixing."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesjax.diagnostics.findings import judged_scalars, mixing_problems
from bayesjax.diagnostics.inputs import holds_whole_numbers
from bayesjax.diagnostics.labels import scalar_label
from bayesjax.diagnostics.mixing import (
    MAX_EXCUSED_RHAT,
    MAX_RHAT,
    Finding,
    Mixing,
    ess_limit,
    exceeds_chance,
)

# Over all chains. Half of them are in use at least.
_NUM_BATCHES, _LEAST_PER_CHAIN = 128, 8
_LEAST_JUDGED = 4
# Neighbouring batches are correlated, and so differ less than independent ones would.
_SLACK = 1.5


class RunningMoments(NamedTuple):
    """One variable's pooled moments, and each chain's sums over batches that double in length."""

    count: Any
    """Draws in each chain."""
    mean: np.ndarray
    variance: np.ndarray
    batch_length: Any
    sums: np.ndarray

    @classmethod
    def empty(cls, like: np.ndarray) -> "RunningMoments":
        chains, shape = len(like), like.shape[2:]
        batches = max(_NUM_BATCHES // chains // 2 * 2, _LEAST_PER_CHAIN)
        sums = np.zeros((chains, batches, *shape), np.int64 if holds_whole_numbers(like) else float)
        return cls(0, np.zeros(shape), np.zeros(shape), 1, sums)

    def add(self, draws: np.ndarray) -> "RunningMoments":
        """With these (chain, draw, ...) draws too. Chan's update loses nothing to a large mean."""
        draws, total = np.asarray(draws, np.float64), int(self.count) + draws.shape[1]
        share, shift = draws.shape[1] / total, draws.mean(axis=(0, 1)) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2) + share * draws.var(axis=(0, 1))
        length, sums = int(self.batch_length), self.sums.copy()
        half = sums.shape[1] // 2
        while total > 2 * half * length:
            sums[:, :half] = sums[:, 0::2] + sums[:, 1::2]
            sums[:, half:], length = 0, 2 * length
        batches, edges = np.unique(np.arange(self.count, total) // length, return_index=True)
        sums[:, batches] += np.add.reduceat(draws, edges, axis=1).astype(sums.dtype, copy=False)
        return RunningMoments(total, self.mean + share * shift, variance, length, sums)

    def batch_means(self, num_superchains: int | None = None) -> np.ndarray:
        """Of an even number of whole batches: (chain, batch, ...).

        Where superchains are large enough, each counts as a chain, and its chains as its batches.
        """
        size = len(self.sums) // (num_superchains or len(self.sums))
        if size < _LEAST_JUDGED:
            return self.sums[:, : self.count // self.batch_length // 2 * 2] / self.batch_length
        means = self.sums.sum(axis=1).reshape(num_superchains or 1, size, *self.mean.shape)
        return means[:, : size // 2 * 2] / self.count


def moment_problems(
    moments: Mapping[str, RunningMoments],
    fixed: Mapping[str, np.ndarray],
    num_superchains: int | None = None,
) -> list[str]:
    """The verdict's findings, from split R-hat and the ESS of batch means. Tails go unjudged."""
    means = {name: running.batch_means(num_superchains) for name, running in moments.items()}
    if not means:
        return []
    if next(iter(means.values())).shape[1] < _LEAST_JUDGED:
        return ["There are too few draws to judge the variables not kept. Raise num_draws."]
    positions = np.flatnonzero(judged_scalars(means, {n: fixed[n] for n in means if n in fixed}))
    rows = np.concat([x.reshape(*x.shape[:2], -1) for x in means.values()], axis=-1)
    variance = np.concat([running.variance for running in moments.values()], axis=None)
    with np.errstate(all="ignore"):
        mixing = _assess(rows, variance, max(len(positions), 1))
    is_whole = [np.full(np.size(x.mean), holds_whole_numbers(x.sums)) for x in moments.values()]
    label = partial(scalar_label, means)
    return [p.text for p in mixing_problems(mixing, positions, label, np.concat(is_whole))]


def _assess(means: np.ndarray, variance: np.ndarray, num_judged: int) -> Mixing:
    chains, batches, count = means.shape
    halves = means.reshape(2 * chains, batches // 2, count)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    rhat = np.sqrt(variance / np.maximum(variance - between * (1 - 0.5 / chains), 0))
    ess = chains * batches * variance / means.var(axis=(0, 1), ddof=1)
    ratio = batches // 2 * between / within / _SLACK
    differ = exceeds_chance(ratio, 2 * chains - 1, chains * (batches - 2), num_judged)
    is_constant = (np.ptp(means, axis=(0, 1)) == 0) & (variance == 0)
    finding = np.select(
        [
            ~np.isfinite(variance),
            is_constant,
            differ & (rhat > MAX_RHAT),
            (rhat > MAX_EXCUSED_RHAT) | (ess < ess_limit(num_judged)),
        ],
        [Finding.NOT_FINITE, Finding.CONSTANT, Finding.DISAGREE, Finding.FEW_DRAWS],
        Finding.MIXED,
    )
    odd_chain = np.abs(means.mean(axis=1) - means.mean(axis=(0, 1))).argmax(axis=0)
    return Mixing(finding, rhat, ess, odd_chain)
