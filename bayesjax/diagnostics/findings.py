"""From what was found of each parameter to sentences that say what to do."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from bayesjax.diagnostics.labels import count_scalars
from bayesjax.diagnostics.mixing import MAX_RHAT, MIN_ESS, Finding, Mixing
from bayesjax.diagnostics.problems import REPARAMETERISE, SMALLER_STEPS, Problem
from bayesjax.errors import ModelError

MAX_NAMES = 3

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
        'otherwise use method="tempering" or bj.smc, which weigh the modes.'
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

_STUCK = (
    "If these are the labels of a mixture, the chains have numbered its components differently: "
    "tell those apart by their priors, dist.Ordered or `init`. Otherwise sum the discrete "
    "variables out, as dist.Mixture does, or use bj.smc."
)
# Where some variables are discrete, HMC's settings and tempering are no remedy.
_DISCRETE_ADVICE = {
    Finding.FROZEN_CHAIN: (
        "The chains are stuck on different values of {names}, and cannot weigh them. " + _STUCK
    ),
    Finding.SEPARATE: (
        "The chains settled in different places for {names} (R-hat {rhat:.2f}; chain {chain} is "
        "furthest out), and these draws do not weigh them rightly. " + _STUCK
    ),
    Finding.DISAGREE: (
        "The chains disagree about {names} (R-hat {rhat:.3f}, ESS {ess:.0f}; chain {chain} is "
        "furthest out). Raise num_draws or thin, or sum the discrete variables out."
    ),
    Finding.FEW_DRAWS: (
        "There are too few effective draws of {names} (ESS {ess:.0f} and R-hat {rhat:.3f}; aim "
        f"for over {MIN_ESS} and under {MAX_RHAT}). Raise num_draws or thin, or sum the discrete "
        "variables out."
    ),
}


def mixing_problems(
    mixing: Mixing,
    positions: np.ndarray,
    label: Callable[[int], str],
    is_whole: np.ndarray | None = None,
) -> Iterator[Problem]:
    """One problem for each kind of finding, with the figures of its worst parameter.

    `is_whole` marks the discrete scalars, for which the remedies differ.
    """
    is_whole = np.zeros(len(mixing.finding), bool) if is_whole is None else is_whole
    has_discrete = is_whole[positions].any()
    # A discrete value on which every draw of every chain agrees is certain, and not frozen.
    positions = positions[~(is_whole[positions] & (mixing.finding[positions] == Finding.CONSTANT))]
    for finding, advice in ADVICE.items():
        chosen = positions[mixing.finding[positions] == finding]
        if not len(chosen):
            continue
        order = mixing.ess if finding == Finding.FEW_DRAWS else -mixing.rhat
        chosen = chosen[np.argsort(order[chosen], stable=True)]
        names = ", ".join(label(position) for position in chosen[:MAX_NAMES])
        if len(chosen) > MAX_NAMES:
            names += f" and {len(chosen) - MAX_NAMES:,} more"
        if has_discrete and (finding != Finding.FROZEN_CHAIN or is_whole[chosen[0]]):
            advice = _DISCRETE_ADVICE.get(finding, advice)
        worst = Mixing(*(column[chosen[0]] for column in mixing))
        yield Problem(
            advice.format(names=names, rhat=worst.rhat, ess=worst.ess, chain=int(worst.odd_chain))
        )


def judged_scalars(draws: dict[str, np.ndarray], fixed: Mapping[str, np.ndarray]) -> np.ndarray:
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
