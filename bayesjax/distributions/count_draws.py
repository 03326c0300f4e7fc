"""Poisson and binomial draws."""

import jax


def poisson(key, rate, shape, dtype):
    return jax.random.poisson(key, rate, shape).astype(dtype)


def binomial(key, total_count, probs, complement, shape, dtype):
    return jax.random.binomial(key, total_count, probs, shape, dtype)
