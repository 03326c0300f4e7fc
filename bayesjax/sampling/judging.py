"""The verdict on a record, in bounded memory however long a stored run is."""

import math
from collections.abc import Sequence

import numpy as np
from jax.sharding import Mesh

from bayesjax.diagnostics.mapped import every
from bayesjax.diagnostics.moments import moment_problems
from bayesjax.diagnostics.tally import tally_of
from bayesjax.diagnostics.verdict import Evidence, Verdict, judge_together
from bayesjax.models.target import Target
from bayesjax.sampling.keeping import POSITION
from bayesjax.sampling.sampler import Arrays
from bayesjax.sampling.storage.record import Record

# Past this many numbers, a run is judged on evenly spaced draws, and on no fewer than so many.
_MAX_ENTRIES, _LEAST_DRAWS = 2**21, 2000
_DRAWS_FOR_PRECISION = 200


def judge_records(runs: Sequence[tuple[Record, Arrays]], mesh: Mesh | None) -> list[Verdict]:
    """Of records that are parted from their targets, each with its named draws."""
    evidence = [_evidence(*run) for run in runs]
    verdicts = []
    for (record, _), seen, mixing in zip(
        runs, evidence, judge_together(evidence, mesh), strict=True
    ):
        unkept = {name: x for name, x in record.moments.items() if name not in seen.draws}
        of_moments = moment_problems(unkept, record.fixed, seen.num_superchains)
        faults = [*record.report.faults, *of_moments]
        problems = (*faults, *mixing.problems, *record.report.notes)
        verdicts.append(Verdict(mixing.converged and not faults, problems))
    return verdicts


def _evidence(record: Record, draws: Arrays) -> Evidence:
    stats, fixed = record.stats, record.fixed
    draws = {name: x for name, x in draws.items() if not np.all(fixed.get(name, False))}
    entries = sum(column.size for column in (*draws.values(), *stats.values()))
    stored = stats["log_density"].shape[1]
    stride = max(min(math.ceil(entries / _MAX_ENTRIES), stored // _LEAST_DRAWS), 1)
    tally, num_superchains = record.tally, record.report.num_superchains
    if stride > 1:
        tally = tally or tally_of(stats)
        stats, draws = ({name: every(x, stride) for name, x in d.items()} for d in (stats, draws))
    if isinstance(record.keep, str) or not draws:
        # A function of the draws may well be constant, so the moments speak for the chains.
        return Evidence({"": stats["log_density"]}, stats, {"": True}, num_superchains, tally)
    masks = {name: mask for name, mask in fixed.items() if name in draws}
    return Evidence(draws, stats, masks, num_superchains, tally)


def precision_problems(target: Target, record: Record) -> list[str]:
    positions = record.columns.get(POSITION, record.recent[POSITION])
    chains, length, _ = positions.shape
    stride = length // 50
    some = every(positions, stride) if stride > 1 else positions
    some = some[:: max(1, chains * some.shape[1] // _DRAWS_FOR_PRECISION)].astype(np.float64)
    with np.errstate(all="ignore"):
        centre, scale = some.mean(axis=(0, 1)), some.std(axis=(0, 1))
    height = float(np.median(record.stats["log_density"][:, -100:]))
    return target.precision_problems(centre, scale, height)
