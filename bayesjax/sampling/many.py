"""One model on a batch of data sets."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import Any, NoReturn

import jax
import numpy as np
from numpy.typing import DTypeLike

from bayesjax.arrays import PyTree
from bayesjax.diagnostics.judged import Judged
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ConvergenceWarning, ModelError
from bayesjax.models.target import Target, build_targets
from bayesjax.sampling.batches.quick_fits import own_settings, quick_fits, with_more_gradients
from bayesjax.sampling.fit import Fit, judge_fits
from bayesjax.sampling.keeping import Keep, Keeper
from bayesjax.sampling.length import Length
from bayesjax.sampling.methods import find_method
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.running import INTERRUPTED, make_record
from bayesjax.sampling.sample import as_folder
from bayesjax.sampling.settings import check_settings
from bayesjax.sampling.storage.checkpoint import require_batch_folder
from bayesjax.sampling.storage.files import StorageError

UNREACHED = "The batch was interrupted before this data set was fitted."
_LISTED, _JUDGED_AT_ONCE = 5, 256


class FailedFit(Judged):
    """Stands in for the fit of a data set that could not be sampled."""

    def __init__(self, error: ModelError) -> None:
        self.error, self.verdict = error, Verdict(False, (str(error),))

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Fit, name):
            raise AttributeError(name)
        raise ModelError(f"This data set has no {name}, because its fit failed. {self.error}")

    def __repr__(self) -> str:
        return f"Failed fit: {self.error}"


def sample_many(
    model: Any,
    init: PyTree = None,
    *,
    data: Any,
    key: int | jax.Array = 0,
    constraints: Any = None,
    starts: PyTree = None,
    num_draws: int = 1000,
    keep: Keep = None,
    until_ess: float | None = None,
    max_draws: int | None = None,
    checkpoint: Any = None,
    dtype: DTypeLike = np.float64,
    progress: bool = True,
    check: bool = True,
    **options: Any,
) -> list[Fit | FailedFit]:
    """A fit for each data set along the leading axis of every leaf of `data`.

    The model is traced and compiled once. Each data set gets its own tuning and verdict, and one
    that cannot be sampled gives a `FailedFit`. The arguments are those of `sample`. A checkpoint
    holds one folder for each data set. Ctrl-C returns the fits that are complete.
    """
    gradient = find_method(options.get("method", "auto")).needs_gradient
    targets = build_targets(
        model,
        init,
        starts=starts,
        data=data,
        constraints=constraints,
        dtype=dtype,
        gradient=gradient,
    )
    length = Length.checked(num_draws, until_ess, max_draws)
    fits = fit_each(
        targets,
        key,
        length,
        exact_starts=starts is not None,
        keep=keep,
        checkpoint=checkpoint,
        progress=progress,
        **options,
    )
    if check:
        _warn_of_doubtful(fits)
    return fits


def fit_each(
    targets: Sequence[Target | ModelError],
    key: int | jax.Array,
    length: Length,
    *,
    exact_starts: bool = False,
    keep: Keep = None,
    checkpoint: Any = None,
    progress: bool = True,
    **options: Any,
) -> list[Fit | FailedFit]:
    """Unchecked fits of targets that share one program."""
    usable = {index: target for index, target in enumerate(targets) if isinstance(target, Target)}
    if not usable:
        raise ModelError(f"None of the data sets can be used. Of the first: {targets[0]}")
    first, folder = next(iter(usable.values())), as_folder(checkpoint)
    settings = check_settings(key, len(first.points) if exact_starts else None, **options)
    length.within(len(targets) * settings.num_chains, Keeper(first, keep).bytes_per_draw, folder)
    if folder is not None:
        require_batch_folder(folder)

    def fit(index: int, spent: int = 0) -> Fit | FailedFit:
        target, own = usable[index], own_settings(settings, index)
        try:
            record = make_record(target, own, length, keep, False, folder and folder / str(index))
        except StorageError:
            raise
        except ModelError as error:
            return FailedFit(error)
        if any(note.startswith(INTERRUPTED) for note in record.report.notes):
            raise KeyboardInterrupt
        return Fit(with_more_gradients(record, spent) if spent else record, target, keep)

    def attempts() -> Generator[tuple[int, Fit | FailedFit], None, None]:
        waiting = dict(usable)
        if folder is None and length.until_ess is None:
            with closing(quick_fits(usable, settings, length.num_draws, keep)) as quick:
                for index, record, spent in quick:
                    target = waiting.pop(index)
                    yield index, Fit(record, target, keep) if record else fit(index, spent)
        yield from ((index, fit(index)) for index in waiting)

    with closing(attempts()) as results:
        reached = dict(_until_interrupted(results, len(usable), progress))
    unreached = FailedFit(ModelError(UNREACHED))
    fits = [
        FailedFit(target) if isinstance(target, ModelError) else reached.get(index, unreached)
        for index, target in enumerate(targets)
    ]
    if all(isinstance(fit, FailedFit) for fit in fits):
        raise ModelError(f"No data set could be fitted. Of the first: {fits[0].problems[0]}")
    return fits


def _warn_of_doubtful(fits: list[Fit | FailedFit]) -> None:
    whole = [fit for fit in fits if isinstance(fit, Fit)]
    for start in range(0, len(whole), _JUDGED_AT_ONCE):
        judge_fits(whole[start : start + _JUDGED_AT_ONCE])
    if doubtful := [index for index, fit in enumerate(fits) if not fit.converged]:
        listed = ", ".join(map(str, doubtful[:_LISTED])) + ", ..." * (len(doubtful) > _LISTED)
        warnings.warn(
            f"{len(doubtful):,} of {len(fits):,} fits cannot be trusted: {listed}. "
            f"Of fit {doubtful[0]}: {fits[doubtful[0]].problems[0]}",
            ConvergenceWarning,
            stacklevel=3,
        )


def _until_interrupted(fits: Iterator[Any], total: int, progress: bool) -> Iterator[Any]:
    done = 0
    with Progress(progress) as bar:
        try:
            for done, fit in enumerate(fits, 1):
                yield fit
                bar.sampling(done, total, "data sets")
        except KeyboardInterrupt:
            if not done:
                raise
