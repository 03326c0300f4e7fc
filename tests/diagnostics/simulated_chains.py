"""Stationary chains with a known law and effective sample size."""

import numpy as np

MARGINS = {
    "normal": lambda z: z,
    "skewed": np.exp,
    "heavy": lambda z: np.sinh(2 * z),
}


def autoregressive(rng, coefficient, shape):
    """Standard normal AR(1) chains of shape (chain, draw, ...)."""
    x = rng.standard_normal(shape)
    for draw in range(1, shape[1]):
        x[:, draw] = coefficient * x[:, draw - 1] + np.sqrt(1 - coefficient**2) * x[:, draw]
    return x


def healthy_run(rng, efficiency, chains=4, draws=1000, size=1, margin="normal"):
    """Draws and statistics like those of HMC, with about `efficiency` effective draws per draw.

    Proposals are AR(1) moves. They are rejected more often the further out the first parameter
    is at either end, which is symmetric in the two ends and so keeps the standard normal law.
    """
    rejection = 0.1 if efficiency > 1 else 0.2
    lag_one = (1 - efficiency) / (1 + efficiency)
    coefficient = (lag_one - rejection) / (1 - rejection)
    x = rng.standard_normal((chains, draws, size))
    uniforms = rng.random((chains, draws))
    moved = np.ones((chains, draws), bool)
    for draw in range(1, draws):
        old = x[:, draw - 1]
        new = coefficient * old + np.sqrt(1 - coefficient**2) * x[:, draw]
        distance = old[:, 0] ** 2 + new[:, 0] ** 2
        moved[:, draw] = uniforms[:, draw] > np.minimum(rejection * (0.5 + distance / 4), 0.8)
        x[:, draw] = np.where(moved[:, draw, None], new, old)
    log_density = -0.5 * np.einsum("cdp,cdp->cd", x, x)
    energy = rng.gamma(size / 2, size=moved.shape) - log_density
    stats = {"moved": moved, "log_density": log_density, "energy": energy}
    return {"x": MARGINS[margin](x)}, stats
