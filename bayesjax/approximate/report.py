"""What the estimates and approximations share: their input checks, faults and table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesjax.arguments import whole_number
from bayesjax.diagnostics import tables
from bayesjax.diagnostics.inputs import as_probabilities
from bayesjax.diagnostics.labels import scalar_labels
from bayesjax.diagnostics.summary import Summary
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.models.target import Target

PROBS = (0.025, 0.5, 0.975)


def judge(target: Target, faults: Sequence[str | None], notes: Sequence[str] = ()) -> Verdict:
    found = (*target.warnings, *filter(None, faults))
    return Verdict(not found, (*found, *notes, *target.notes))


def refuse_discrete(target: Target, method: str) -> None:
    discrete = np.flatnonzero(target.discrete).tolist()
    if discrete:
        names = dict.fromkeys(target.coordinate_name(i).split("[")[0] for i in discrete)
        raise ModelError(
            f"{method} needs continuous parameters, and {', '.join(map(repr, names))} "
            f"{'is' if len(names) == 1 else 'are'} discrete. Observe such variables in `data`, "
            "sum them out of the model, or use bj.sample."
        )


def quantile_levels(probs: Sequence[float]) -> np.ndarray:
    return np.unique(as_probabilities(probs, "summary: probs", max_ndim=1))


def as_columns(named: Mapping[str, Any], count: int) -> np.ndarray:
    """Named arrays of `count` values each as one matrix, with a column for each scalar."""
    return np.hstack([np.reshape(value, (count, -1)) for value in named.values()])


def labels(shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    return scalar_labels({name: np.empty((0, 0, *shape)) for name, shape in shapes.items()})


class Table(Summary):
    """A summary with no chains behind it: a centre, a spread and quantiles for each scalar."""

    def __init__(
        self,
        shapes: Mapping[str, tuple[int, ...]],
        headings: tuple[str, str],
        levels: np.ndarray,
        values: np.ndarray,
    ) -> None:
        columns = [*headings, *(f"{100 * level:g}%" for level in levels)]
        super().__init__(labels(shapes), columns, values, [math.prod(s) for s in shapes.values()])

    def _table(self, max_rows: int | None) -> tuple[tables.Table, str]:
        if max_rows is not None:
            whole_number("max_rows", max_rows, 1)
        depth = np.concat([np.arange(size) for size in self._sizes])
        shown = np.sort(np.argsort(depth, stable=True)[:max_rows])
        table = [["", *self.columns]]
        for position in shown:
            centre, spread, *quantiles = self.values[position].tolist()
            cells = [tables.format_to_spread(value, spread) for value in (centre, *quantiles)]
            cells.insert(1, tables.format_significant(spread, tables.SPREAD_DIGITS))
            table.append([self.rows[position], *cells])
        note = f"{len(shown)} of {len(self):,} rows; .to_text(None) has them all."
        return table, note if len(shown) < len(self) else ""
