"""Exact inference: tables, Markov chains, message passing, information and decisions."""

from bayesjax.exact import conjugate
from bayesjax.exact.decisions import bayes_risk, classify, decide
from bayesjax.exact.factor_graphs import max_product, sum_product
from bayesjax.exact.hmm import forward_backward, hmm_log_likelihood, hmm_paths, viterbi
from bayesjax.exact.information import cross_entropy, entropy, kl_divergence
from bayesjax.exact.kalman import (
    LinearGaussian,
    kalman_filter,
    kalman_log_likelihood,
    kalman_smoother,
)
from bayesjax.exact.markov import MarkovChain
from bayesjax.exact.tables import Table, sum_of

__all__ = [
    "LinearGaussian",
    "MarkovChain",
    "Table",
    "bayes_risk",
    "classify",
    "conjugate",
    "cross_entropy",
    "decide",
    "entropy",
    "forward_backward",
    "hmm_log_likelihood",
    "hmm_paths",
    "kalman_filter",
    "kalman_log_likelihood",
    "kalman_smoother",
    "kl_divergence",
    "max_product",
    "sum_of",
    "sum_product",
    "viterbi",
]
