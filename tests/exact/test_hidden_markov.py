import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import Z_LIMIT
from scipy.special import logsumexp

import bayesjax as bj
from bayesjax import exact

INITIAL = np.array([0.5, 0.3, 0.2])
MOVES = np.array([[0.7, 0.2, 0.1], [0.1, 0.6, 0.3], [0.2, 0.3, 0.5]])
TERMS = np.log([[0.6, 0.3, 0.1], [0.2, 0.5, 0.3], [0.1, 0.2, 0.7]]).T[[0, 1, 2, 2, 1]]
ONWARD = np.array([[0.5, 0.5, 0], [0, 0.8, 0.2], [0, 0, 1]])
FIRST = np.array([1.0, 0, 0])
# The first state is all but ruled out, and then turns out to be the only explanation.
REVIVAL = np.array([[0, 0, 0], [-2000, 0, 0], [-1, 0, 0], [0, -3000, -3000], [0, -1, -2.0]])
PATHS = np.array(list(itertools.product(range(3), repeat=5)))
CASES = {
    "dense": (INITIAL, MOVES, TERMS),
    "zeros": (FIRST, ONWARD, TERMS),
    "underflow": (FIRST, ONWARD, REVIVAL),
    "outliers": (INITIAL, MOVES, 1000 * TERMS),
    "forbidden": (INITIAL, MOVES, np.where(np.eye(5, 3), -np.inf, TERMS)),
    "varying": (INITIAL, np.stack([MOVES, ONWARD, MOVES[::-1], MOVES]), TERMS),
    "varying underflow": (FIRST, np.stack([ONWARD, ONWARD, ONWARD, MOVES]), REVIVAL),
}


def path_factors(initial, moves, terms, xp=np):
    steps = xp.broadcast_to(moves, (4, 3, 3))[np.arange(4), PATHS[:, :-1], PATHS[:, 1:]]
    return initial[PATHS[:, 0]] * steps.prod(1), terms[np.arange(5), PATHS].sum(1)


def path_scores(*case):
    prior, log_likelihood = path_factors(*case)
    with np.errstate(divide="ignore"):
        return np.log(prior) + log_likelihood


def test_worked_values_whatever_the_global_float_width():
    result = exact.forward_backward(INITIAL.tolist(), MOVES.tolist(), TERMS)
    assert result.smoothed.dtype == np.float64 and isinstance(result.smoothed, np.ndarray)
    np.testing.assert_allclose(result.log_likelihood, -5.25067666, 1e-8)
    np.testing.assert_allclose(result.filtered[-1], [0.178695342, 0.571618962, 0.249685696])
    np.testing.assert_allclose(result.smoothed[0], [0.686628799, 0.249935125, 0.0634360754])
    best = exact.viterbi(INITIAL, MOVES, TERMS)
    assert best.path.tolist() == [0, 1, 2, 2, 1]
    np.testing.assert_allclose(best.log_probability, -8.01414775, 1e-8)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_every_answer_matches_a_sum_over_all_paths(case):
    scores = path_scores(*case)
    law, visits = np.exp(scores - logsumexp(scores)), np.eye(3)[PATHS]
    counts = np.einsum("p,pti,ptj->tij", law, visits[:, :-1], visits[:, 1:])
    result = exact.forward_backward(*case)
    np.testing.assert_allclose(result.log_likelihood, logsumexp(scores), 1e-12)
    np.testing.assert_allclose(exact.hmm_log_likelihood(*case), logsumexp(scores), 1e-12)
    np.testing.assert_allclose(result.smoothed, np.tensordot(law, visits, 1), atol=1e-11)
    expected = counts if case[1].ndim == 3 else counts.sum(0)
    np.testing.assert_allclose(result.transition_counts, expected, atol=1e-11)
    best = exact.viterbi(*case)
    np.testing.assert_allclose(
        [best.log_probability, scores[best.path @ 3 ** np.arange(5)[::-1]]], scores.max()
    )


@pytest.mark.parametrize("name", ["dense", "zeros", "underflow"])
def test_paths_follow_the_joint_posterior(name):
    scores, count = path_scores(*CASES[name]), 200_000
    law = np.exp(scores - logsumexp(scores))
    paths = exact.hmm_paths(*CASES[name], key=1, num_draws=count)
    seen = np.bincount(paths @ 3 ** np.arange(5)[::-1], minlength=len(PATHS))
    assert not seen[law == 0].any()
    assert np.all(abs(seen - count * law) < Z_LIMIT * np.sqrt(count * law * (1 - law)) + 2)


def test_gradients_are_exact_at_zero_probabilities_and_never_nan(x64):
    def brute(*case):
        prior, log_likelihood = path_factors(*case, jnp)
        return jnp.log(prior @ jnp.exp(log_likelihood))

    ours = jax.jit(jax.grad(exact.hmm_log_likelihood, (0, 1, 2)))
    theirs = jax.jit(jax.grad(brute, (0, 1, 2)))
    in_logs = (FIRST, ONWARD + 1e-90 * np.eye(3)[::-1], TERMS)
    for case in (CASES["dense"], CASES["zeros"], CASES["forbidden"], in_logs):
        for found, expected in zip(ours(*case), theirs(*case), strict=True):
            np.testing.assert_allclose(found, expected, 1e-10, 1e-14)
    for terms in (REVIVAL, -REVIVAL):
        assert all(np.isfinite(part).all() for part in ours(FIRST, ONWARD, terms))


def test_second_derivatives_hold_with_zeros_on_both_routes(x64):
    def total(stay, terms):
        moves = [[stay, 1 - stay, 0], [0, 0.8, 0.2], [0, 0, 1]]
        return exact.hmm_log_likelihood(FIRST, moves, terms * 2 * stay)

    curvature = jax.jit(jax.hessian(total))
    for terms in (TERMS, REVIVAL):
        near = [total(0.5 + step, terms) for step in (-1e-3, 0, 1e-3)]
        np.testing.assert_allclose(curvature(0.5, terms), np.diff(near, 2)[0] / 1e-6, 1e-4)


def test_a_batch_in_float32_under_vmap():
    batch = np.stack([TERMS, REVIVAL / 10])
    found = jax.jit(jax.vmap(lambda terms: exact.hmm_log_likelihood(FIRST, ONWARD, terms)))(batch)
    assert found.dtype == np.float32
    np.testing.assert_allclose(
        found, [logsumexp(path_scores(FIRST, ONWARD, t)) for t in batch], 1e-6
    )


def test_one_observation():
    result = exact.forward_backward(INITIAL, MOVES, TERMS[:1])
    np.testing.assert_allclose(result.smoothed, [[0.3 / 0.38, 0.06 / 0.38, 0.02 / 0.38]])
    assert not result.transition_counts.any()


def test_new_numbers_compile_nothing(compiles):
    exact.forward_backward(INITIAL, MOVES, TERMS)
    compiles.clear()
    exact.forward_backward(FIRST, ONWARD, REVIVAL)
    assert not compiles


def test_impossible_data_have_no_likelihood_and_no_posterior():
    terms = TERMS.copy()
    terms[1, :2] = -np.inf
    assert exact.hmm_log_likelihood(FIRST, ONWARD, terms) == -np.inf
    for function in (exact.forward_backward, exact.viterbi):
        with pytest.raises(bj.ModelError, match="Observation 1 has probability 0"):
            function(FIRST, ONWARD, terms)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ((INITIAL, ONWARD.T, TERMS), r"sum of transition\[0\] is 0.5"),
        (([1.5, -0.5, 0], MOVES, TERMS), r"initial\[1\] is -0.5"),
        ((INITIAL, MOVES, TERMS.T), r"log_emissions has shape \(3, 5\)"),
        ((INITIAL, MOVES, TERMS * [1, np.nan, 1]), r"log_emissions\[0, 1\] is nan"),
        ((INITIAL, np.eye(2), TERMS), r"transition has shape \(2, 2\)"),
        ((INITIAL, "moves", TERMS), "transition is 'moves'"),
    ],
)
def test_bad_input_is_named(case, message):
    with pytest.raises(bj.ModelError, match=message):
        exact.hmm_log_likelihood(*case)
