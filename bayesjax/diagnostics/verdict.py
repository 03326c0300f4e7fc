"""Can a run be trusted? The answer, in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jax.sharding import Mesh

from bayesjax.diagnostics.findings import judged_scalars, mixing_problems
from bayesjax.diagnostics.gathering import gathering
from bayesjax.diagnostics.inputs import as_draws, as_named_draws, holds_whole_numbers
from bayesjax.diagnostics.labels import count_scalars, scalar_label
from bayesjax.diagnostics.mixing import MIN_ESS, Finding, Mixing, assess_mixing
from bayesjax.diagnostics.nested import assess_superchains
from bayesjax.diagnostics.problems import Problem
from bayesjax.diagnostics.sampler_checks import sampler_problems
from bayesjax.diagnostics.tally import Tally, tallied
from bayesjax.errors import ModelError

# Shorter chains give no estimate of their autocorrelation, and so no ESS.
MIN_JUDGED_DRAWS = 10


@dataclass(frozen=True)
class Verdict:
    """`problems` lists the fatal ones first, then blemishes, which leave `converged` true."""

    converged: bool
    problems: tuple[str, ...]

    @classmethod
    def of(cls, problems: Iterable[Problem]) -> Self:
        ordered = sorted(problems, key=lambda problem: not problem.is_fatal)
        converged = not any(problem.is_fatal for problem in ordered)
        return cls(converged, tuple(problem.text for problem in ordered))

    def __str__(self) -> str:
        headline = "Converged." if self.converged else "Not converged."
        return "\n".join([headline, *(f"- {problem}" for problem in self.problems)])


class Evidence(NamedTuple):
    """The arguments of `judge`."""

    draws: Mapping[str, np.ndarray]
    stats: Mapping[str, np.ndarray]
    fixed: Mapping[str, Any]
    num_superchains: int | None
    tally: Tally | None = None
    """Of the whole run, where `stats` are only a part of it."""


def judge(
    draws: Mapping[str, np.ndarray],
    stats: Mapping[str, np.ndarray],
    fixed: Mapping[str, np.ndarray] | None = None,
    num_superchains: int | None = None,
) -> Verdict:
    """Judge named (chain, draw, ...) draws and the sampler's (chain, draw) statistics.

    Every entry of `stats` is optional: log_density, moved, energy, diverging, out_of_support,
    hit_pole, nan_gradient and hit_max_steps are read. `fixed` masks the entries of a variable
    that are constant by construction. With `num_superchains`, the chains are judged as
    `nested_rhat` groups them, and under its conditions. Nothing is printed or warned.
    """
    return judge_together([Evidence(draws, stats, fixed or {}, num_superchains)])[0]


def judge_together(runs: Sequence[Evidence], mesh: Mesh | None = None) -> list[Verdict]:
    """`judge` for each run. Those of one shape share their passes, on `mesh` if they are large."""
    verdicts: dict[int, Verdict] = {}
    alike: dict[tuple[Any, ...], dict[int, _Run]] = defaultdict(dict)
    for index, (draws, stats, fixed, num_superchains, tally) in enumerate(runs):
        arrays = as_named_draws(draws, "judge", min_draws=0)
        shape = next(iter(arrays.values())).shape[:2]
        positions = np.flatnonzero(judged_scalars(arrays, fixed))
        if shape[1] < (1 if num_superchains else MIN_JUDGED_DRAWS):
            problem = (
                f"Too few draws to judge: each chain has {shape[1]}, and the checks need at least "
                f"{MIN_JUDGED_DRAWS}. Raise num_draws, to {MIN_ESS} or more over all chains."
            )
            verdicts[index] = Verdict(False, (problem,))
            continue
        checked = _checked_stats(stats, shape)
        run = _Run(arrays, checked, tally or tallied(checked, {}), positions)
        size = sum(map(count_scalars, run.series))
        alike[max(1, len(positions)), num_superchains, shape, size][index] = run
    for (num_judged, num_superchains, *_), members in alike.items():
        series = [x for run in members.values() for x in run.series]
        if num_superchains:
            mixing = assess_superchains(series, num_judged, num_superchains, mesh)
        else:
            mixing = assess_mixing(series, num_judged, mesh)
        columns = [column.reshape(len(members), -1) for column in mixing]
        for (index, run), *own in zip(members.items(), *columns, strict=True):
            verdicts[index] = Verdict.of(_problems(run, Mixing(*own)))
    return [verdicts[index] for index in range(len(runs))]


class _Run(NamedTuple):
    draws: dict[str, np.ndarray]
    stats: dict[str, np.ndarray]
    tally: Tally
    positions: np.ndarray
    """Of the scalars that are judged."""

    @property
    def series(self) -> list[np.ndarray]:
        log_density = [self.stats["log_density"]] if "log_density" in self.stats else []
        return [*self.draws.values(), *log_density]


def _problems(run: _Run, mixing: Mixing) -> Iterator[Problem]:
    draws, stats, tally, positions = run
    arrays = list(draws.values())
    label = partial(scalar_label, draws)
    is_whole = np.concat([np.full(count_scalars(x), holds_whole_numbers(x)) for x in arrays])
    found = list(mixing_problems(mixing, positions, label, is_whole))
    yield from found
    # The log density may mix slowly or be flat in a healthy run, but it must not split the chains.
    splits = mixing.finding[-1:] == Finding.SEPARATE
    if "log_density" in stats and not found and splits.any():
        yield from mixing_problems(mixing, np.array([-1]), lambda _: "the log density")
    region = gathering(arrays, stats.get("diverging", np.zeros((1, 1))), positions, label)
    yield from sampler_problems(tally, stats.get("log_density"), region)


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
