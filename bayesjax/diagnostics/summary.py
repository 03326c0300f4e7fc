"""A table of estimates and diagnostics, one row per scalar parameter."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from bayesjax.arguments import whole_number
from bayesjax.arrays import Array, namespace
from bayesjax.diagnostics import tables
from bayesjax.diagnostics.arrays import pool
from bayesjax.diagnostics.blocks import map_scalars
from bayesjax.diagnostics.inputs import MIN_DRAWS, as_named_draws, as_probabilities
from bayesjax.diagnostics.intervals import sort_draws, sorted_quantiles
from bayesjax.diagnostics.labels import count_scalars, scalar_labels
from bayesjax.diagnostics.precision import standard_deviation, standard_error
from bayesjax.diagnostics.ranked import RankedDraws

DIAGNOSTICS = ("mcse", "ess_bulk", "ess_tail", "rhat")
MAX_ROWS = 40


class Summary:
    """Read it with `summary["mu", "mean"]`, `summary["mu"]` or `summary.column("rhat")`."""

    def __init__(
        self, rows: Sequence[str], columns: Sequence[str], values: np.ndarray, sizes: Sequence[int]
    ) -> None:
        self.rows, self.columns, self.values = tuple(rows), tuple(columns), values
        self._sizes = sizes  # how many consecutive rows each variable has
        self._positions = {row: position for position, row in enumerate(rows)}

    def column(self, name: str) -> np.ndarray:
        if name not in self.columns:
            raise KeyError(f"No column {name!r}. Choose from {', '.join(self.columns)}.")
        return self.values[:, self.columns.index(name)]

    def to_text(self, max_rows: int | None = MAX_ROWS) -> str:
        """The table for a terminal, cut to about `max_rows` rows; None shows them all."""
        return tables.as_text(*self._table(max_rows))

    def to_html(self, max_rows: int | None = MAX_ROWS) -> str:
        return tables.as_html(*self._table(max_rows))

    def to_frame(self) -> Any:
        """Every row, unrounded, as a pandas data frame."""
        return tables.as_frame(self.rows, self.columns, self.values)

    def __getitem__(self, key: str | tuple[str, str]) -> Any:
        row = key[0] if isinstance(key, tuple) else key
        if row not in self._positions:
            raise KeyError(
                f"No row {row!r}. Rows are single numbers, such as {self.rows[-3:]}; "
                "for a whole column use .column(name)."
            )
        if isinstance(key, tuple):
            return float(self.column(key[1])[self._positions[row]])
        return dict(zip(self.columns, self.values[self._positions[row]].tolist(), strict=True))

    def __iter__(self) -> Iterator[str]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def _table(self, max_rows: int | None) -> tuple[tables.Table, str]:
        shown = self._rows_to_show(max_rows)
        table, gap = [["", *self.columns]], ["...", *[""] * len(self.columns)]
        for previous, position in zip([-1, *shown], [*shown, len(self)], strict=True):
            if position > previous + 1:
                table.append(gap)
            if position < len(self):
                table.append([self.rows[position], *_format_row(self.values[position].tolist())])
        if len(shown) == len(self):
            return table, ""
        return table, (
            f"{len(shown)} of {len(self):,} rows, with the worst R-hat and ESS; "
            ".to_text(None) has them all."
        )

    def _rows_to_show(self, max_rows: int | None) -> list[int]:
        """The first rows of every variable, and the rows with the worst diagnostics."""
        if max_rows is not None:
            whole_number("max_rows", max_rows, 1)
        if max_rows is None or len(self) <= max_rows:
            return list(range(len(self)))
        badness = [self.column("rhat"), -self.column("ess_bulk"), -self.column("ess_tail")]
        worst = {int(np.argmax(np.nan_to_num(column, nan=-np.inf))) for column in badness}
        depth = np.concatenate([np.arange(size) for size in self._sizes])
        first = np.argsort(depth, stable=True)[: max(0, max_rows - len(worst))]
        return sorted(worst.union(first.tolist()))


def summarize(
    draws: Mapping[str, Array], probs: Sequence[float] | None = None, mesh: Mesh | None = None
) -> Summary:
    """Summarise named (chain, draw, ...) arrays. What the draws cannot tell is NaN.

    `probs` are the quantiles, by default 2.5, 50 and 97.5%. A large job runs on `mesh`.
    """
    probs = (0.025, 0.5, 0.975) if probs is None else probs
    arrays = as_named_draws(draws, "summarize")
    levels = np.unique(as_probabilities(probs, "summarize: probs", max_ndim=1))
    values = map_scalars(_describe, list(arrays.values()), tuple(levels), mesh=mesh)
    columns = ["mean", "sd", *(f"{100 * level:g}%" for level in levels), *DIAGNOSTICS]
    sizes = [count_scalars(x) for x in arrays.values()]
    return Summary(scalar_labels(arrays), columns, values, sizes)


def _describe(rows: Array, probs: Sequence[float]) -> Array:
    xp = namespace(rows)
    unknown = xp.full(len(rows), np.nan)
    sd = standard_deviation(rows) if pool(rows).shape[1] > 1 else unknown
    if rows.shape[-1] < MIN_DRAWS:
        ordered, diagnostics = sort_draws(rows), [unknown] * len(DIAGNOSTICS)
    else:
        ranked = RankedDraws(rows)
        ordered = ranked.ordered
        diagnostics = [standard_error(rows), ranked.ess_bulk, ranked.ess_tail, ranked.rhat]
    mean = pool(rows).mean(axis=-1)
    return xp.column_stack([mean, sd, sorted_quantiles(ordered, probs), *diagnostics])


def _format_row(values: list[float]) -> list[str]:
    mean, sd, *quantiles, mcse, ess_bulk, ess_tail, rhat = values

    def format_location(value: float) -> str:
        # A heavy tail inflates the sd, which alone would round the quantiles into each other.
        gaps = [abs(value - other) for other in quantiles if other != value]
        return tables.format_to_spread(value, min([sd, *gaps]))

    return [
        tables.format_to_spread(mean, sd),
        tables.format_significant(sd, tables.SPREAD_DIGITS),
        *map(format_location, quantiles),
        tables.format_significant(mcse, 2),
        f"{ess_bulk:.0f}",
        f"{ess_tail:.0f}",
        f"{rhat:.3f}" if rhat < 1000 else f"{rhat:.3g}",
    ]
