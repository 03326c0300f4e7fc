"""Can a run be trusted? The answer, in plain words."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from bayesjax.diagnostics.inputs import as_draws, as_named_draws
from bayesjax.diagnostics.labels import count_scalars, scalar_label
from bayesjax.diagnostics.mixing import (
    MAX_RHAT,
    MIN_ESS,
    Finding,
    Mixing,
    assess_mixing,
    critical_score,
)
from bayesjax.diagnostics.problems import REPARAMETERISE, SMALLER_STEPS, Problem
from bayesjax.diagnostics.sampler_checks import sampler_problems
from bayesjax.errors import ModelError

# Shorter chains give no estimate of their autocorrelation, and so no ESS.
MIN_JUDGED_DRAWS = 10
MAX_NAMES = 3
# Divergences gather when enough separate ones lie, on average, this many sd from the centre.
GATHERED_SCORE = 1.0
MIN_GATHERED = 8
MIN_GATHERED_SHARE = 0.001

ADVICE = {
    Finding.NOT_FINITE: (
        "Some draws of {names} are NaN or infinite. Check that the posterior is proper, and "
        "declare any bounds with constraints=."
    ),
    Finding.CONSTANT: (
        "Every draw of {names} is the same: the chains are frozen. Check that the log density is "
        f"smooth there. {SMALLER_STEPS}, or raise num_warmup."
    ),
    Finding.FROZEN_CHAIN: (
        "Chain {chain} is frozen: it never moved in {names}. "
        f'{SMALLER_STEPS}, raise num_warmup, or try method="nuts".'
    ),
    Finding.SEPARATE: (
        "The chains settled in different places for {names} (R-hat {rhat:.2f}; chain {chain} is "
        "furthest out). The posterior may have separate modes, and these draws do not weigh them "
        "rightly. If the modes are relabellings, order the parameters with constraints=; "
        "otherwise raise num_warmup, and raise num_chains to see the modes."
    ),
    Finding.DISAGREE: (
        "The chains disagree about {names} (R-hat {rhat:.3f}, ESS {ess:.0f}; chain {chain} is "
        f'furthest out). Raise num_warmup and num_draws, try method="nuts", or {REPARAMETERISE}.'
    ),
    Finding.FEW_DRAWS: (
        "There are too few effective draws of {names} (ESS {ess:.0f} and R-hat {rhat:.3f}; aim "
        f"for over {MIN_ESS} and under {MAX_RHAT}). Raise num_draws; if that is not enough, "
        f'try method="nuts" or {REPARAMETERISE}.'
    ),
}


@dataclass(frozen=True)
class Verdict:
    """`problems` lists the fatal ones first, then blemishes, which leave `converged` true."""

    converged: bool
    problems: tuple[str, ...]

    def __str__(self) -> str:
        headline = "Converged." if self.converged else "Not converged."
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])


def judge(
    draws: Mapping[str, np.ndarray],
    stats: Mapping[str, np.ndarray],
    fixed: Mapping[str, np.ndarray] | None = None,
) -> Verdict:
    """Judge named (chain, draw, ...) draws and the sampler's (chain, draw) statistics.

    Every entry of `stats` is optional: log_density, moved, energy, diverging, out_of_support,
    hit_pole, nan_gradient and hit_max_steps are read. `fixed` masks the entries of a variable
    that are constant by construction. Nothing is printed or warned.
    """
    arrays = as_named_draws(draws, "judge", min_draws=0)
    shape = next(iter(arrays.values())).shape[:2]
    is_judged = _judged_scalars(arrays, fixed or {})
    if shape[1] < MIN_JUDGED_DRAWS:
        problem = (
            f"Too few draws to judge: each chain has {shape[1]}, and the checks need at least "
            f"{MIN_JUDGED_DRAWS}. Raise num_draws, to {MIN_ESS} or more over all chains."
        )
        return Verdict(False, (problem,))
    problems = list(_problems(arrays, _checked_stats(stats, shape), is_judged))
    problems.sort(key=lambda problem: not problem.is_fatal)
    converged = not any(problem.is_fatal for problem in problems)
    return Verdict(converged, tuple(problem.text for problem in problems))


def _problems(
    draws: dict[str, np.ndarray], stats: dict[str, np.ndarray], is_judged: np.ndarray
) -> Iterator[Problem]:
    arrays = list(draws.values())
    onsets = _onsets(stats.get("diverging", np.zeros(arrays[0].shape[:2], bool)))
    log_density = [stats["log_density"]] if "log_density" in stats else []
    mixing = assess_mixing(arrays + log_density, max(1, int(is_judged.sum())), onsets)
    positions = np.flatnonzero(is_judged)
    label = partial(scalar_label, draws)
    found = list(_mixing_problems(mixing, positions, label))
    yield from found
    # The log density may mix slowly or be flat in a healthy run, but it must not split the chains.
    splits = mixing.finding[-1:] == Finding.SEPARATE
    if log_density and not found and splits.any():
        yield from _mixing_problems(mixing, np.array([-1]), lambda _: "the log density")
    yield from sampler_problems(stats, _gathering(mixing, positions, onsets, label))


def _mixing_problems(
    mixing: Mixing, positions: np.ndarray, label: Callable[[int], str]
) -> Iterator[Problem]:
    """One problem for each kind of finding, with the figures of its worst parameter."""
    for finding, advice in ADVICE.items():
        chosen = positions[mixing.finding[positions] == finding]
        if not len(chosen):
            continue
        order = mixing.ess if finding == Finding.FEW_DRAWS else -mixing.rhat
        chosen = chosen[np.argsort(order[chosen], stable=True)]
        names = ", ".join(label(position) for position in chosen[:MAX_NAMES])
        if len(chosen) > MAX_NAMES:
            names += f" and {len(chosen) - MAX_NAMES:,} more"
        worst = Mixing(*(column[chosen[0]] for column in mixing))
        yield Problem(
            advice.format(names=names, rhat=worst.rhat, ess=worst.ess, chain=int(worst.odd_chain))
        )


def _gathering(
    mixing: Mixing, positions: np.ndarray, onsets: np.ndarray, label: Callable[[int], str]
) -> str | None:
    """The region in which the divergences gather, if there is one."""
    count = np.count_nonzero(onsets)
    if count < max(MIN_GATHERED, MIN_GATHERED_SHARE * onsets.size) or not len(positions):
        return None
    scores = np.nan_to_num(mixing.marked_score[positions])
    best = np.abs(scores).argmax()
    if abs(scores[best]) < max(GATHERED_SCORE, critical_score(2 * len(positions)) / count**0.5):
        return None
    return f"{label(positions[best])} is {'large' if scores[best] > 0 else 'small'}"


def _onsets(flags: np.ndarray) -> np.ndarray:
    """The first of each run of flags: a rejected chain diverges again from the same point."""
    return np.diff((flags != 0).astype(np.int8), axis=1, prepend=0) > 0


def _judged_scalars(draws: dict[str, np.ndarray], fixed: Mapping[str, np.ndarray]) -> np.ndarray:
    masks = {name: np.zeros(count_scalars(x), bool) for name, x in draws.items()}
    for name, mask in fixed.items():
        if name not in draws:
            raise ModelError(f"judge: fixed names '{name}'. Choose from {', '.join(draws)}.")
        shape = draws[name].shape[2:]
        if np.shape(mask) not in ((), shape):
            raise ModelError(
                f"judge: fixed['{name}'] has shape {np.shape(mask)}. "
                f"Pass a mask with the shape of one draw, {shape}."
            )
        masks[name][:] = np.ravel(mask)
    return ~np.concatenate(list(masks.values()))


def _checked_stats(
    stats: Mapping[str, np.ndarray], shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(as_draws(x, f"judge: stats['{name}']")) for name, x in stats.items()}
    for name, x in arrays.items():
        if x.shape != shape:
            raise ModelError(
                f"judge: stats['{name}'] has shape {x.shape}. Pass one value per draw, {shape}."
            )
    return arrays
