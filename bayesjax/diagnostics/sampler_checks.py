"""Checks of the sampler's own (chain, draw) statistics."""

from collections.abc import Iterator, Mapping

import numpy as np

from bayesjax.diagnostics.arrays import running_max
from bayesjax.diagnostics.problems import REPARAMETERISE, SMALLER_STEPS, Problem, share_of_draws
from bayesjax.diagnostics.transitions import ebfmi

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


def sampler_problems(stats: Mapping[str, np.ndarray], region: str | None) -> Iterator[Problem]:
    """`region` says where the divergences gather, if they do."""
    poles = list(_poles(stats["hit_pole"])) if "hit_pole" in stats else []
    yield from poles
    if "log_density" in stats:
        yield from _late_arrival(stats["log_density"])
    if "nan_gradient" in stats:
        yield from _nan_gradients(stats["nan_gradient"])
    if "diverging" in stats:
        yield from _divergences(stats["diverging"], region)
    if "moved" in stats:
        yield from _rejection_runs(stats["moved"])
    if "hit_max_steps" in stats:
        yield from _capped_paths(stats["hit_max_steps"])
    if "energy" in stats and stats["energy"].shape[1] >= MIN_STUCK_DRAWS:
        yield from _slow_energy(stats["energy"])
    if "out_of_support" in stats and not poles:
        yield from _boundary_hits(stats["out_of_support"])


def _are_many(flags: np.ndarray) -> bool:
    return bool(np.count_nonzero(flags) > max(NUM_STRAYS, MAX_BARRED_SHARE * flags.size))


def _poles(flags: np.ndarray) -> Iterator[Problem]:
    if _are_many(flags):
        yield Problem(
            f"The path to {share_of_draws(int(np.count_nonzero(flags)), flags.size)} met a log "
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


def _nan_gradients(flags: np.ndarray) -> Iterator[Problem]:
    if count := int(np.count_nonzero(flags)):
        is_fatal = _are_many(flags)
        effect = "so the draws are biased" if is_fatal else "but it was met too rarely to matter"
        yield Problem(
            f"The gradient was NaN where the log density is finite, on the way to "
            f"{share_of_draws(count, flags.size)}. The sampler cannot enter that region, {effect}. "
            "The usual cause is jnp.where around sqrt, log or a division: give the unused branch "
            "a safe argument too.",
            is_fatal,
        )


def _divergences(flags: np.ndarray, region: str | None) -> Iterator[Problem]:
    if count := int(np.count_nonzero(flags)):
        is_fatal = count > MAX_DIVERGING_SHARE * flags.size or region is not None
        where = f", mostly where {region}" if region else ""
        effect = "Part of the posterior may be missed" if is_fatal else "So few rarely matter"
        yield Problem(
            f"{share_of_draws(count, flags.size)} followed a divergence{where}. {effect}. "
            f"{SMALLER_STEPS}, or {REPARAMETERISE}.",
            is_fatal,
        )


def _rejection_runs(moved: np.ndarray) -> Iterator[Problem]:
    draws = moved.shape[1]
    counter = np.arange(1, draws + 1)
    runs = (counter - running_max(counter * (moved != 0))).max(axis=-1)
    chain = int(runs.argmax())
    limit = max(MIN_STUCK_DRAWS, min(MAX_STUCK_SHARE * moved.size, draws / 2))
    if runs[chain] >= max(MIN_STUCK_DRAWS, limit / 2):
        # Among thousands of chains, one that sticks holds too few of the draws to matter.
        is_fatal = bool(runs[runs >= limit].sum() > MAX_BARRED_SHARE * moved.size)
        effect = "enough to bias the estimates" if is_fatal else "too few to bias the estimates"
        yield Problem(
            f"Chain {chain} was stuck for {runs[chain]:,} of its {draws:,} draws in a row, "
            f'{effect}. {SMALLER_STEPS}, try method="nuts", or {REPARAMETERISE}.',
            is_fatal,
        )


def _capped_paths(flags: np.ndarray) -> Iterator[Problem]:
    count = int(np.count_nonzero(flags))
    if count > NOTED_CAPPED_SHARE * flags.size:
        yield Problem(
            f"{share_of_draws(count, flags.size)} hit the cap on tree depth, so the sampler "
            f"crosses the posterior slowly. Raise num_warmup, or {REPARAMETERISE}.",
            count > MAX_CAPPED_SHARE * flags.size,
        )


def _slow_energy(energy: np.ndarray) -> Iterator[Problem]:
    # One chain's value is too noisy to judge when there are hundreds of them.
    fraction = float(np.mean(ebfmi(energy)))
    if fraction < MIN_EBFMI:
        yield Problem(
            f"The energy changes too slowly (E-BFMI {fraction:.2f}, under {MIN_EBFMI}), so the "
            f"tails may be missed. This is typical of funnels: {REPARAMETERISE}."
        )


def _boundary_hits(flags: np.ndarray) -> Iterator[Problem]:
    if count := int(np.count_nonzero(flags)):
        yield Problem(
            f"The path to {share_of_draws(count, flags.size)} met a boundary, where the log "
            "density is -inf or NaN. This costs speed but does not bias the draws. If a parameter "
            "is bounded, declare that with constraints=.",
            is_fatal=False,
        )
