"""Checks of the sampler's own (chain, draw) statistics."""

from collections.abc import Iterator

import numpy as np

from bayesjax.diagnostics.problems import REPARAMETERISE, SMALLER_STEPS, Problem, share_of_draws
from bayesjax.diagnostics.tally import FLAGS, Tally, energy_fraction

MAX_DIVERGING_SHARE = 0.005
# Paths that are turned back from a region with mass in it bias the draws, unless they are strays.
MAX_BARRED_SHARE, NUM_STRAYS = 0.001, 2
# A draw this far below the usual log density, plus this many interquartile ranges, is no draw.
ARRIVAL_GAP, ARRIVAL_RANGES = 25, 6
MAX_CAPPED_SHARE = 0.05
NOTED_CAPPED_SHARE = 0.005
MIN_EBFMI = 0.3
# A run of this share of all draws, 2 sd out, moves a mean by its standard error at an ESS of 400.
MAX_STUCK_SHARE = 0.025
# Shorter runs of rejections happen in healthy chains, where acceptance varies by region.
MIN_STUCK_DRAWS = 60


def sampler_problems(
    tally: Tally, log_density: np.ndarray | None, region: str | None
) -> Iterator[Problem]:
    """`region` says where the divergences gather, if they do."""
    if not tally:
        return
    draws, counts = int(tally["draws"]), {name: int(tally.get(name, 0)) for name in FLAGS}
    total = int(tally["chains"]) * draws
    poles = list(_poles(counts["hit_pole"], total))
    yield from poles
    if log_density is not None:
        yield from _late_arrival(log_density)
    yield from _nan_gradients(counts["nan_gradient"], total)
    yield from _divergences(counts["diverging"], total, region)
    if "longest_stay" in tally:
        yield from _rejection_runs(tally["longest_stay"], draws)
    yield from _capped_paths(counts["hit_max_steps"], total)
    if "energy_sums" in tally and draws >= MIN_STUCK_DRAWS:
        yield from _slow_energy(energy_fraction(tally))
    if not poles:
        yield from _boundary_hits(counts["out_of_support"], total)


def _are_many(count: int, total: int) -> bool:
    return count > max(NUM_STRAYS, MAX_BARRED_SHARE * total)


def _poles(count: int, total: int) -> Iterator[Problem]:
    if _are_many(count, total):
        yield Problem(
            f"The path to {share_of_draws(count, total)} met a log "
            "density of +inf, and the mass beyond it is missing from the draws. Usually a "
            "constrained value was rounded onto its bound, as under Beta(0.01, 0.01). Write the "
            "density in terms of its log or logit, with no constraint, or use a milder prior."
        )


def _late_arrival(log_density: np.ndarray) -> Iterator[Problem]:
    """A few wild first draws ruin means and spreads, and ranks do not show it."""
    with np.errstate(invalid="ignore"):
        low, middle, high = np.quantile(log_density, [0.25, 0.5, 0.75])
        gaps = middle - log_density[:, 0]
    if gaps.max() > ARRIVAL_GAP + ARRIVAL_RANGES * (high - low):
        yield Problem(
            f"Chain {gaps.argmax()} had not reached the posterior when its draws began: its log "
            f"density was {gaps.max():.3g} below the usual. Raise num_warmup, or leave it out."
        )


def _nan_gradients(count: int, total: int) -> Iterator[Problem]:
    if count:
        is_fatal = _are_many(count, total)
        effect = "so the draws are biased" if is_fatal else "but it was met too rarely to matter"
        yield Problem(
            f"The gradient was NaN where the log density is finite, on the way to "
            f"{share_of_draws(count, total)}. The sampler cannot enter that region, {effect}. "
            "The usual cause is jnp.where around sqrt, log or a division: give the unused branch "
            "a safe argument too.",
            is_fatal,
        )


def _divergences(count: int, total: int, region: str | None) -> Iterator[Problem]:
    if count:
        is_fatal = count > MAX_DIVERGING_SHARE * total or region is not None
        where = f", mostly where {region}" if region else ""
        effect = "Part of the posterior may be missed" if is_fatal else "So few rarely matter"
        yield Problem(
            f"{share_of_draws(count, total)} followed a divergence{where}. {effect}. "
            f"{SMALLER_STEPS}, or {REPARAMETERISE}.",
            is_fatal,
        )


def _rejection_runs(runs: np.ndarray, draws: int) -> Iterator[Problem]:
    """`runs` holds each chain's longest."""
    total = len(runs) * draws
    chain = int(runs.argmax())
    limit = max(MIN_STUCK_DRAWS, min(MAX_STUCK_SHARE * total, draws / 2))
    if runs[chain] >= max(MIN_STUCK_DRAWS, limit / 2):
        # Among thousands of chains, one that sticks holds too few of the draws to matter.
        is_fatal = bool(runs[runs >= limit].sum() > MAX_BARRED_SHARE * total)
        effect = "enough to bias the estimates" if is_fatal else "too few to bias the estimates"
        yield Problem(
            f"Chain {chain} was stuck for {runs[chain]:,} of its {draws:,} draws in a row, "
            f'{effect}. {SMALLER_STEPS}, try method="nuts", or {REPARAMETERISE}.',
            is_fatal,
        )


def _capped_paths(count: int, total: int) -> Iterator[Problem]:
    if count > NOTED_CAPPED_SHARE * total:
        yield Problem(
            f"{share_of_draws(count, total)} hit the cap on tree depth, so the sampler "
            f"crosses the posterior slowly. Raise num_warmup, or {REPARAMETERISE}.",
            count > MAX_CAPPED_SHARE * total,
        )


def _slow_energy(fractions: np.ndarray) -> Iterator[Problem]:
    # One chain's value is too noisy to judge when there are hundreds of them.
    fraction = float(np.mean(fractions))
    if fraction < MIN_EBFMI:
        yield Problem(
            f"The energy changes too slowly (E-BFMI {fraction:.2f}, under {MIN_EBFMI}), so the "
            f"tails may be missed. This is typical of funnels: {REPARAMETERISE}."
        )


def _boundary_hits(count: int, total: int) -> Iterator[Problem]:
    if count:
        yield Problem(
            f"The path to {share_of_draws(count, total)} met a boundary, where the log "
            "density is -inf or NaN. This costs speed, and a narrow corner of the boundary is "
            "seldom visited. If a parameter is bounded, declare that with constraints=.",
            is_fatal=False,
        )
