"""Opening a stored fit."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from bayesjax.arrays import PyTree
from bayesjax.errors import ModelError
from bayesjax.models.compiled import compile_once
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target, build_target
from bayesjax.sampling.fit import Fit
from bayesjax.sampling.keeping import POSITION, Keep
from bayesjax.sampling.methods import find_method
from bayesjax.sampling.storage.checkpoint import read_folder
from bayesjax.sampling.storage.record import Record, record_from, unpack


def load(
    path: str | os.PathLike[str],
    model: Any = None,
    init: PyTree = None,
    *,
    data: Any = None,
    constraints: Any = None,
    keep: Keep = None,
) -> Fit:
    """The fit in a file of `fit.save`, or the draws so far in a checkpoint folder.

    Draws, statistics, summary and verdict need only `path`. To extend the fit, predict or score,
    also pass what `sample` was given. `keep` is needed only if it was a function.

    Raises:
        ModelError: If the file is damaged or foreign, or the model is not the one that was fitted.
    """
    record = _read(Path(path).expanduser())
    if model is None:
        return Fit(record, None)
    gradient = find_method(record.settings.method).needs_gradient
    target = build_target(
        model, init, data=data, constraints=constraints, dtype=record.dtype, gradient=gradient
    )
    _require_same_density(target, record, path)
    return Fit(record, target, keep or (record.keep if isinstance(record.keep, list) else None))


def _read(path: Path) -> Record:
    if not path.exists():
        raise ModelError(f"{path} does not exist. Pass a checkpoint folder or a file of fit.save.")
    if path.is_dir():
        return read_folder(path)
    description, groups = unpack(path)
    if "columns" not in groups:
        raise ModelError(f"{path} is one part of a checkpoint. Pass its folder.")
    return record_from(description, groups, groups["columns"])


def _require_same_density(target: Target, record: Record, path: Any) -> None:
    """By its values, since the text of a traced program changes with JAX's version."""
    positions, stored = record.recent[POSITION][:, -1], record.recent["log_density"][:, -1]
    found: Any = f"{target.dimension:,} dimensions, not {positions.shape[-1]:,}"
    if positions.shape[-1] == target.dimension:
        with computing_in(target.dtype):
            evaluate = compile_once(_call, target.log_density, np.array(positions[0]))
            values = np.array([evaluate(target.log_density, np.array(x)) for x in positions])
        tolerance = 1e3 * np.finfo(np.float32 if target.notes else target.dtype).eps
        if np.allclose(values, stored, rtol=tolerance, atol=100 * tolerance):
            return
        found = f"a log density of {values[0]:.10g} at the last draw, not {stored[0]:.10g}"
    raise ModelError(
        f"The fit in {path} is of another model or other data: these give {found}. Pass what "
        "sample was given, or only the path."
    )


def _call(function: Any, x: Any) -> Any:
    return function(x)
