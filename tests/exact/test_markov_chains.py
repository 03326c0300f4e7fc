import jax
import numpy as np
import pytest
from checks import assert_mean

import bayesjax as bj
from bayesjax.exact import MarkovChain

TWO = MarkovChain([[0.3, 0.7], [0.5, 0.5]])
LINE = MarkovChain([[0.5, 0.5, 0], [0.2, 0.5, 0.3], [0, 0.5, 0.5]])


def test_worked_two_state_chain():
    np.testing.assert_allclose(TWO.evolve(0, 3), [[1, 0], [0.3, 0.7], [0.44, 0.56], [0.412, 0.588]])
    np.testing.assert_allclose(TWO.after([1, 0], 3), [0.412, 0.588])
    np.testing.assert_allclose([TWO.stationary(), TWO.after(0, 10**18)], [[5 / 12, 7 / 12]] * 2)
    np.testing.assert_allclose(TWO.eigenvalues(), [1, -0.2])
    assert TWO.is_ergodic


def test_a_periodic_chain_has_a_stationary_law_that_it_never_nears():
    flip = MarkovChain([[0, 1], [1, 0]])
    assert flip.period == 2 and flip.is_irreducible and not flip.is_ergodic
    assert flip.stationary().tolist() == [0.5, 0.5]
    assert flip.evolve(0, 3)[:, 0].tolist() == [1, 0, 1, 0]
    assert flip.eigenvalues().tolist() == pytest.approx([1, -1])


def test_cycles_of_two_and_three_make_a_chain_aperiodic():
    assert MarkovChain([[0, 1, 0], [0.5, 0, 0.5], [1, 0, 0]]).is_ergodic


def test_detailed_balance_is_enough_for_stationarity_but_not_needed():
    assert LINE.has_detailed_balance() and LINE.has_detailed_balance([0.2, 0.5, 0.3])
    assert not LINE.has_detailed_balance([0.3, 0.5, 0.2])
    ring = MarkovChain(np.roll(np.eye(3), 1, 1))
    assert ring.period == 3 and not ring.has_detailed_balance()


def test_the_stationary_law_keeps_the_digits_of_rare_states():
    moves = 1e-3 * np.eye(60, k=1) + 0.5 * np.eye(60, k=-1)
    law = MarkovChain(moves + np.diag(1 - moves.sum(1))).stationary()
    np.testing.assert_allclose(law[1:] / law[:-1], 2e-3, 1e-12)
    sticky = MarkovChain([[1, 1e-20], [3e-20, 1]])
    np.testing.assert_allclose(sticky.stationary(), [0.75, 0.25])
    dense = np.random.default_rng(0).dirichlet(np.ones(30), 30)
    law = MarkovChain(dense).stationary()
    np.testing.assert_allclose(law @ dense, law, 1e-12)


def test_reducible_chains():
    assert MarkovChain([[0.5, 0.5], [0, 1]]).stationary().tolist() == [0, 1]
    ruin = MarkovChain([[1, 0, 0], [0.4, 0, 0.6], [0, 0, 1]])
    assert [states.tolist() for states in ruin.closed_classes] == [[0], [2]]
    with pytest.raises(bj.ModelError, match="2 closed classes"):
        ruin.stationary()


def test_simulated_paths_follow_the_laws_and_take_no_forbidden_move():
    paths = LINE.simulate(0, 4, key=0, num_chains=20_000)
    assert abs(np.diff(paths)).max() == 1 and not paths[:, 0].any()
    assert_mean((paths[None, :, 2:, None] == np.arange(3)), LINE.evolve(0, 4)[2:])


def test_the_stationary_law_is_differentiable():
    slope = jax.jit(jax.grad(lambda p: MarkovChain([[1 - p, p], [0.5, 0.5]]).stationary()[1]))(0.7)
    np.testing.assert_allclose(slope, 0.5 / 1.2**2, 1e-5)


def test_bad_input_is_named():
    with pytest.raises(bj.ModelError, match=r"sum of transition\[0\] is 0.8"):
        MarkovChain(TWO.transition.T)
    with pytest.raises(bj.ModelError, match="start is 2"):
        TWO.evolve(2, 3)
