"""Probability tables, grid posteriors, ancestral draws and decisions, beside NumPy."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

import bayesjax as bj
from bayesjax import approximate, exact, montecarlo
from bayesjax import distributions as dist
from benchmarks.features.row import Row, compare, seconds_later

rng = np.random.default_rng(0)
LINE = bj.Model(
    level=dist.Normal(0, 2),
    slope=dist.Normal(0, 2),
    y=lambda level, slope, x: dist.Bernoulli(logits=level + slope * x),
)


def rows() -> Iterator[Row]:
    for goal, values, cases in ((1, 6, 20), (2, 200, 1000)):
        yield from _table_rows(values, goal)
        yield from _model_rows(cases, goal)
        yield _decision_row(200 * cases, goal)


def _table_rows(count: int, goal: int) -> Iterator[Row]:
    values, first = range(count), rng.dirichlet(np.ones(count))
    second, third = rng.dirichlet(np.ones(count), (2, count))

    def by_tables() -> np.ndarray:
        joint = exact.Table({"a": values}, first)
        joint *= exact.Table({"a": values, "b": values}, second, given="a")
        joint *= exact.Table({"b": values, "c": values}, third, given="b")
        return joint.given(c=0).marginal("a").probs

    def by_broadcasting() -> np.ndarray:
        weights = (first[:, None, None] * second[..., None] * third)[..., 0].sum(axis=1)
        return weights / weights.sum()

    size = f"three variables of {count} values"
    yield compare("Bayes' rule on a table", size, "NumPy", by_tables, by_broadcasting, goal)
    dice = [exact.Table({"die": values}, first)] * 10
    jobs = lambda: exact.sum_of(*dice).probs, lambda: reduce(np.convolve, [first] * 10)
    yield compare("Law of a sum", f"ten variables of {count} values", "NumPy", *jobs, goal)


def _model_rows(count: int, goal: int) -> Iterator[Row]:
    x, nodes = rng.normal(size=count), np.linspace(-4, 4, 201)
    y = 1.0 * (x + rng.logistic(size=count) > 0)

    def on_grid() -> np.ndarray:
        grid = {"level": nodes, "slope": nodes}
        return approximate.grid_posterior(LINE, data={"x": x, "y": y}, grid=grid).probabilities

    def by_rows() -> np.ndarray:
        slopes, signs = nodes[:, None] * x, 1 - 2 * y
        misfits = [np.logaddexp(0, signs * (level + slopes)).sum(axis=1) for level in nodes]
        heights = -np.array(misfits) - (nodes[:, None] ** 2 + nodes**2) / 8
        weights = np.exp(heights - heights.max())
        return weights / weights.sum()

    def simulated() -> np.ndarray:
        level, slope = rng.normal(0, 2, (2, 4000, 1))
        return rng.random((4000, count)) * (1 + np.exp(-level - slope * x)) < 1

    size = f"201 x 201 nodes, {count:,} rows"
    yield Row("Grid posterior", size, "NumPy", *map(seconds_later, (on_grid, by_rows)), goal)
    ours = seconds_later(lambda: montecarlo.ancestral(LINE, num_draws=4000, data={"x": x}))
    yield Row("Ancestral draws", f"4000 x {count:,}", "NumPy", ours, seconds_later(simulated), goal)


def _decision_row(count: int, goal: int) -> Row:
    demand, stocks = rng.gamma(20, size=count), np.arange(10.0, 40)

    def loss(draws: np.ndarray, stock: float) -> np.ndarray:
        return np.maximum(3 * (draws - stock), stock - draws)

    return compare(
        "Decision",
        f"{count:,} draws, {len(stocks)} actions",
        "NumPy",
        lambda: exact.decide(demand, loss, actions=stocks).action,
        lambda: min(stocks, key=lambda stock: loss(demand, stock).mean()),
        goal,
    )
