"""An exact test that ranks are uniform, by their empirical CDF (Säilynoja et al., 2022)."""

import numpy as np


def uniformity_p_values(counts: np.ndarray) -> np.ndarray:
    """For histograms (quantity, bin) of equally likely bins, all of the same total.

    The statistic is the smallest binomial tail among the running totals. The p-value is the exact
    chance that uniform ranks give one as small.
    """
    tails = binomial_tails(int(counts[0].sum()), counts.shape[1])
    smallest = tails[np.arange(len(tails)), counts.cumsum(axis=1)[:, :-1]].min(axis=1)
    levels, places = np.unique(smallest, return_inverse=True)
    return np.array([_chance_of_leaving(tails > level * (1 + 1e-9)) for level in levels])[places]


def binomial_tails(total: int, num_bins: int) -> np.ndarray:
    """The smaller tail of each possible running total, (inner edge, total + 1)."""
    from scipy.stats import binom

    counts, shares = np.arange(total + 1), np.arange(1, num_bins)[:, None] / num_bins
    return np.minimum(binom.cdf(counts, total, shares), binom.sf(counts - 1, total, shares))


def _chance_of_leaving(is_inside: np.ndarray) -> float:
    """Multinomial counts are Poisson counts given their total, and those add by convolution."""
    from scipy.stats import poisson

    edges, total = len(is_inside), is_inside.shape[1] - 1
    counts, rate = np.arange(total + 1), total / (edges + 1)
    step = np.trim_zeros(poisson.pmf(counts, rate), "b")
    mass, left = np.ones(1), 0.0
    for edge, inside in enumerate(is_inside):
        mass = np.convolve(mass, step)
        mass = np.pad(mass, (0, total + 1))[: total + 1]
        left += mass[~inside] @ poisson.pmf(total - counts[~inside], rate * (edges - edge))
        mass[~inside] = 0
    return min(1.0, left / poisson.pmf(total, total))
