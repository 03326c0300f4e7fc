"""R-hat: do the chains agree with each other?"""

from collections.abc import Sequence

import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, PyTree, namespace
from bayesjax.diagnostics.arrays import dot, rescale, split_chains
from bayesjax.diagnostics.blocks import Statistic
from bayesjax.diagnostics.inputs import MIN_DRAWS, map_draws
from bayesjax.diagnostics.ranks import Ranking
from bayesjax.errors import ModelError


def rhat(x: PyTree, method: str = "rank") -> PyTree:
    """The potential scale reduction: near 1 when chains agree, NaN for constant or NaN draws.

    `method` is "rank" (split, rank-normalised and folded; Vehtari et al., 2021), "split"
    (halved chains, as they are), "classic" (whole chains, of which it needs two) or "pooled"
    (classic, with the variance between c chains scaled by (c + 1) / c).
    """
    statistic, min_chains = _method(method, "rhat")
    return map_draws(statistic, x, "rhat", min_chains=min_chains)


def running_rhat(x: PyTree, ends: Sequence[int], method: str = "classic") -> PyTree:
    """R-hat of the later half of the first t draws, for each t in `ends`: (len(ends), ...)."""
    statistic, min_chains = _method(method, "running_rhat")
    if np.ndim(ends) != 1 or not len(ends):
        raise ModelError(
            f"running_rhat: ends is {ends!r}. Pass draw counts, such as range(50, 1001, 50)."
        )
    for end in ends:
        whole_number("running_rhat: an entry of ends", end, 2 * MIN_DRAWS - 1)

    def at_each_end(rows: Array) -> Array:
        values = [statistic(rows[..., end // 2 : end]) for end in ends]
        return namespace(rows).stack(values, axis=-1)

    return map_draws(at_each_end, x, "running_rhat", max(ends), min_chains)


def nested_rhat(x: PyTree, num_superchains: int) -> PyTree:
    """R-hat between groups of consecutive chains, for many short ones (Margossian et al., 2024).

    Valid only if the chains of a superchain share their start and nothing is resampled across
    superchains. Otherwise it hides separate modes: use `rhat`. One draw per chain is enough.
    """
    whole_number("nested_rhat: num_superchains", num_superchains, 2)
    return map_draws(
        lambda rows: nested_scale_reduction(rows, num_superchains), x, "nested_rhat", 1
    )


def scale_reduction(rows: Array) -> Array:
    """Classic R-hat of well-scaled rows."""
    draws = rows.shape[-1]
    return ((draws - 1) / draws + variance_ratio(rows)) ** 0.5


def variance_ratio(rows: Array) -> Array:
    """The variance of the chains' means over the mean variance within a chain."""
    between, within = _between_and_within(rows)
    return between / within


def rank_rhat(scores: Array, folded_scores: Array) -> Array:
    # Two equally common values fold onto one, which has no R-hat: fmax skips it.
    return namespace(scores).fmax(scale_reduction(scores), scale_reduction(folded_scores))


def _between_and_within(rows: Array) -> tuple[Array, Array]:
    """Both unbiased variances over the last two axes; zero where an axis has one entry."""
    chains, draws = rows.shape[-2:]
    means = rows.mean(axis=-1, keepdims=True)
    centred = rows - means
    within = dot(centred, centred).mean(axis=-1) / max(1, draws - 1)
    return means[..., 0].var(axis=-1, ddof=min(1, chains - 1)), within


def _rank(rows: Array) -> Array:
    ranking = Ranking(split_chains(rows))
    return rank_rhat(ranking.scores(), ranking.folded_scores())


def _classic(rows: Array) -> Array:
    return scale_reduction(rescale(rows)[0])


def _pooled(rows: Array) -> Array:
    """The extra term is the variance of the pooled mean."""
    return (_classic(rows) ** 2 + variance_ratio(rescale(rows)[0]) / rows.shape[1]) ** 0.5


def nested_scale_reduction(rows: Array, num_superchains: int) -> Array:
    count, chains, draws = rows.shape
    if chains % num_superchains or chains * draws < 2 * num_superchains:
        raise ModelError(
            f"nested_rhat: {chains} chains of {draws} draws do not make {num_superchains} equal "
            "superchains of two draws or more. Choose a num_superchains that divides num_chains."
        )
    groups = rescale(rows)[0].reshape(count, num_superchains, chains // num_superchains, draws)
    between, within = _between_and_within(groups)
    between_groups = groups.mean(axis=(2, 3)).var(axis=-1, ddof=1)
    return (1 + between_groups / (between + within).mean(axis=-1)) ** 0.5


def _method(name: str, caller: str) -> tuple[Statistic, int]:
    """The statistic, and the fewest chains it needs."""
    methods: dict[str, tuple[Statistic, int]] = {
        "rank": (_rank, 1),
        "split": (lambda rows: _classic(split_chains(rows)), 1),
        "classic": (_classic, 2),
        "pooled": (_pooled, 2),
    }
    if not isinstance(name, str) or name not in methods:
        raise ModelError(f"{caller}: method is {name!r}. Choose from {', '.join(methods)}.")
    return methods[name]
