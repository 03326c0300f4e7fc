"""A whole run: from the start, from a checkpoint, or on from the end of a fit."""

import hashlib
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from bayesjax.errors import ModelError, citing
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target
from bayesjax.sampling import hosts
from bayesjax.sampling.drawing import Draws
from bayesjax.sampling.judging import precision_problems
from bayesjax.sampling.keeping import DRAW, POSITION, Keep, Keeper
from bayesjax.sampling.length import Length
from bayesjax.sampling.methods import find_method
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.sampler import Settings
from bayesjax.sampling.storage.checkpoint import Checkpoint
from bayesjax.sampling.storage.files import StorageError
from bayesjax.sampling.storage.journal import Journal
from bayesjax.sampling.storage.record import Record
from bayesjax.sampling.storage.stores import MemoryStore, Store

INTERRUPTED = "The run was interrupted"


def make_record(
    target: Target,
    settings: Settings,
    length: Length,
    keep: Keep,
    progress: bool,
    folder: Path | None = None,
    earlier: Record | None = None,
) -> Record:
    with ExitStack() as stack:
        stack.enter_context(computing_in(target.dtype))
        stack.enter_context(np.errstate(all="ignore"))  # Warm-up meets overflow, and checks for it.
        keeper = Keeper(target, keep, is_stored=folder is not None)
        if length.until_ess is not None and keep is not None and not keeper.paths:
            raise ModelError("until_ess needs draws to judge. Name some variables in keep.")
        if not hosts.is_alone():
            call = [_identity(target, settings, keeper), length, folder is None]
            hosts.require_agreement(repr(call))
        length = length.within(settings.num_chains, keeper.bytes_per_draw, folder)
        checkpoint, journal = None, Journal()
        store: Store = MemoryStore(_without_natural_scale(earlier) if earlier else None)
        if folder is not None:
            identity, plan = _identity(target, settings, keeper), [length.num_draws, _versions()]
            checkpoint = stack.enter_context(Checkpoint(folder, identity, plan))
            store, journal, earlier = checkpoint.store, checkpoint.journal, checkpoint.record
        bar = stack.enter_context(Progress(progress and jax.process_index() == 0))
        sampler = find_method(settings.method).build(target, settings, bar, journal)
        draws = Draws(stack.enter_context(sampler), keeper, store, length.num_draws)
        if earlier is not None:
            _resume(draws, earlier, checkpoint, length)
        return _draw(draws, length, checkpoint, is_fresh=earlier is None)


def _draw(draws: Draws, length: Length, checkpoint: Checkpoint | None, is_fresh: bool) -> Record:
    faults, notes, target = [], [], draws.sampler.target
    mesh = hosts.mesh_of(draws.sampler.settings.num_devices)
    try:
        if is_fresh:
            with citing(target.warnings):
                draws.sampler.warm_up(draws.num_transitions)
                draws.sampler.try_out(draws)
        draws.checkpoint = checkpoint
        draws.advance_to(draws.num_transitions)
        while length.until_ess is not None:
            named = draws.record().named_draws(target)
            draws.wanted, fault = length.after(named, target.fixed, mesh)
            if draws.wanted == draws.count:
                faults += [fault] if fault else []
                break
            draws.advance_to(draws.num_transitions)
        if checkpoint is not None:
            draws.commit([*faults, *precision_problems(target, draws.record())])
    except KeyboardInterrupt:
        if not draws.store.count:
            raise
        count = max(draws.count, draws.store.count)
        notes.append(f"{INTERRUPTED} after {count:,} of {draws.wanted:,} draws.")
    record = draws.record()
    return replace(record, report=record.report.with_problems(faults, notes))


def _resume(draws: Draws, earlier: Record, checkpoint: Checkpoint | None, length: Length) -> None:
    keeper = draws.keeper
    if keeper.signature != earlier.keep:
        raise StorageError(f"The run kept {earlier.keep!r}. Pass the same keep to go on with it.")
    if length.until_ess is None and earlier.num_draws > length.num_draws:
        raise StorageError(
            f"The stored run has {earlier.num_draws:,} draws a chain, and num_draws is "
            f"{length.num_draws:,}. It was left as it is. Ask for no fewer, or use bj.load."
        )
    draws.sampler.restore(earlier.snapshot)
    keeper.moments, keeper.tally = earlier.moments, earlier.tally
    draws.recent = dict(earlier.recent)
    draws.transitions = earlier.num_draws * earlier.settings.thin
    if checkpoint is not None:
        keeper.paths, draws.transitions = earlier.paths, checkpoint.extras["transitions"]
        if length.until_ess is not None:
            draws.wanted = max(draws.wanted, checkpoint.extras["wanted"])


def _without_natural_scale(record: Record) -> dict[str, np.ndarray]:
    if POSITION not in record.columns:
        return record.columns
    return {name: x for name, x in record.columns.items() if not name.startswith(DRAW)}


def _identity(target: Target, settings: Settings, keeper: Keeper) -> dict[str, Any]:
    plain = {"dtype": target.dtype.name, "keep": keeper.signature}
    named = {"key" if name == "seed" else name: value for name, value in asdict(settings).items()}
    starts = hashlib.sha256(target.points.tobytes()).hexdigest()
    return {**named, **plain, "fingerprint": [target.fingerprint, starts]}


def _versions() -> list[str]:
    from importlib import metadata

    return [metadata.version(package) for package in ("jaxlib", "numpy")]
