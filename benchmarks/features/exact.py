"""Hidden Markov models beside hmmlearn, and the Kalman recursions beside statsmodels."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

from bayesjax import exact
from benchmarks.features.row import Row, seconds_later

_SYMBOLS = 8


def rows() -> Iterator[Row]:
    if find_spec("hmmlearn"):
        yield from _hmm_rows(200, 3)
        yield from _hmm_rows(100_000, 4)
        yield from _hmm_rows(10_000, 32)
        yield from _hmm_rows(20_000, 8, "ring")
        yield from _hmm_rows(20_000, 8, "left-to-right")
    if find_spec("statsmodels"):
        yield from _kalman_rows(100, 2, 1)
        yield from _kalman_rows(50_000, 4, 2)
        yield from _kalman_rows(2_000, 20, 10)
        yield from _kalman_rows(2_000, 20, 10, missing=0)


def _hmm_rows(steps: int, states: int, moves: str = "dense") -> Iterator[Row]:
    """Both sides start from the symbols. hmmlearn is timed in logs and rescaled.

    A left-to-right chain underflows, which hmmlearn does not check, so there only its logs count.
    """
    from hmmlearn.hmm import CategoricalHMM

    rng = np.random.default_rng(0)
    initial, transition = np.full(states, 1 / states), rng.dirichlet(np.ones(states), states)
    if moves != "dense":
        transition = 0.9 * np.eye(states) + 0.1 * np.roll(np.eye(states), 1, 1)
    if moves == "left-to-right":
        transition[-1] = np.eye(states)[-1]
    ways = ("log",) if moves == "left-to-right" else ("log", "scaling")
    table, symbols = rng.dirichlet(np.ones(_SYMBOLS), states), rng.integers(_SYMBOLS, size=steps)
    peers = [CategoricalHMM(states, implementation=way) for way in ways]
    for peer in peers:
        peer.startprob_, peer.transmat_, peer.emissionprob_ = initial, transition, table

    def ours(function: Any) -> Any:
        return function(initial, transition, np.log(table).T.take(symbols, 0))

    np.testing.assert_allclose(ours(exact.hmm_log_likelihood), peers[0].score(symbols[:, None]))
    size = f"{steps:,} steps, {states} states, {moves}"
    for feature, function, method in (
        ("HMM likelihood", exact.hmm_log_likelihood, "score"),
        ("HMM forward-backward", exact.forward_backward, "score_samples"),
        ("Viterbi", exact.viterbi, "decode"),
    ):
        calls = [getattr(peer, method) for peer in peers]
        theirs = min(seconds_later(lambda call=call: call(symbols[:, None])) for call in calls)
        yield Row(feature, size, "hmmlearn", seconds_later(lambda f=function: ours(f)), theirs, 1)


def _kalman_rows(steps: int, states: int, series: int, missing: float = 0.05) -> Iterator[Row]:
    """With no values missing, both reach a steady state. statsmodels is bound to its data first."""
    from statsmodels.tsa.statespace import kalman_smoother as peer_module

    rng = np.random.default_rng(0)
    transition = 0.9 * np.linalg.qr(rng.normal(size=(states, states)))[0]
    observation, y = rng.normal(size=(series, states)), rng.normal(size=(steps, series))
    y[rng.random(y.shape) < missing] = np.nan
    model = exact.LinearGaussian(0.0, 1.0, transition, 0.5, observation, 1.0)
    peer = peer_module.KalmanSmoother(series, states)
    peer.bind(y)
    peer["design"], peer["obs_cov"], peer["transition"] = observation, np.eye(series), transition
    peer["selection"], peer["state_cov"] = np.eye(states), 0.5 * np.eye(states)
    peer.initialize_known(np.zeros(states), np.eye(states))
    peer.smoother_output = peer_module.SMOOTHER_STATE | peer_module.SMOOTHER_STATE_COV
    np.testing.assert_allclose(exact.kalman_log_likelihood(model, y), peer.loglike())
    size = f"{steps:,} steps, {states} states, {series} series, {missing:.0%} missing"
    for feature, function, method in (
        ("Kalman likelihood", exact.kalman_log_likelihood, peer.loglike),
        ("Kalman filter", exact.kalman_filter, peer.filter),
        ("Kalman smoother", exact.kalman_smoother, peer.smooth),
    ):
        ours = seconds_later(lambda f=function: f(model, y))
        yield Row(
            feature, size, "statsmodels", ours, seconds_later(method), 1 if steps < 1000 else 2
        )
