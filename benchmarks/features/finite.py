"""Markov chains, message passing, divergences, decisions and histograms, beside NumPy and SciPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special, stats

from bayesjax import approximate, exact
from benchmarks.features.row import Row, compare, seconds_later

_CLASSES = 8
rng = np.random.default_rng(0)


def rows() -> Iterator[Row]:
    for goal, states, steps, cases in ((1, 5, 1000, 100), (2, 300, 20_000, 200_000)):
        yield from _chain_rows(states, steps, goal)
        yield _message_row(steps // 100, goal)
        yield from _case_rows(cases, goal)


def _chain_rows(states: int, steps: int, goal: int) -> Iterator[Row]:
    transition = rng.dirichlet(np.ones(states), states)

    def by_eigenvector() -> np.ndarray:
        values, vectors = np.linalg.eig(transition.T)
        law = vectors[:, values.real.argmax()].real
        return law / law.sum()

    def by_searching() -> list[Any]:
        totals, path = transition.cumsum(axis=1), [0]
        for uniform in rng.random(steps):
            path.append(totals[path[-1]].searchsorted(uniform))
        return path

    size, chain = f"{states} states", lambda: exact.MarkovChain(transition)
    ours = lambda: chain().stationary()  # noqa: E731
    yield compare("Stationary law", size, "NumPy, eigenvector", ours, by_eigenvector, goal)
    times = seconds_later(lambda: chain().simulate(0, steps)), seconds_later(by_searching)
    yield Row("Markov chain path", f"{size}, {steps:,} steps", "NumPy", *times, goal)


def _message_row(length: int, goal: int) -> Row:
    """The marginals of a chain, which the baseline is told that it is."""
    links = rng.random((length, _CLASSES, _CLASSES))
    factors = [((f"x{at}", f"x{at + 1}"), link) for at, link in enumerate(links)]

    def passes(matrices: np.ndarray) -> np.ndarray:
        messages = [np.ones(_CLASSES)]
        for matrix in matrices:
            message = messages[-1] @ matrix
            messages.append(message / message.sum())
        return np.array(messages)

    def with_numpy() -> np.ndarray:
        before, after = passes(links), passes(links[::-1].mT)[::-1]
        pairs = before[:-1, :, None] * links * after[1:, None, :]
        return (pairs / pairs.sum(axis=(1, 2), keepdims=True)).sum(axis=2)[0]

    def ours() -> np.ndarray:
        return exact.sum_product(factors).marginals["x0"]

    return compare("Sum-product", f"{length} factors", "NumPy, on a chain", ours, with_numpy, goal)


def _case_rows(count: int, goal: int) -> Iterator[Row]:
    p, q = rng.dirichlet(np.ones(_CLASSES), (2, count))
    logs, loss, x = np.log(p), rng.random((_CLASSES, _CLASSES)), rng.normal(size=count * _CLASSES)
    jobs = {
        "KL divergence": (lambda: exact.kl_divergence(p, q), lambda: stats.entropy(p, q, axis=1)),
        "Classification": (
            lambda: exact.classify(q[0], logs, loss).choice,
            lambda: (special.softmax(logs + np.log(q[0]), axis=1) @ loss).argmin(axis=1),
        ),
    }
    for feature, both in jobs.items():
        yield compare(feature, f"{count:,} x {_CLASSES}", "SciPy", *both, goal)
    times = map(
        seconds_later,
        (lambda: approximate.histogram(x, 50), lambda: np.histogram(x, 50, density=True)),
    )
    yield Row("Histogram", f"{x.size:,} values", "NumPy", *times, goal)
