"""Three reference posteriors for PyMC. Each takes the data of the hand-written density."""

from typing import Any

import pymc as pm


def eight_schools(y: Any, sigma: Any) -> pm.Model:
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=len(sigma)))
        pm.Normal("y", theta, sigma, observed=y)
    return model


def ark(y: Any, design: Any) -> pm.Model:
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=design.shape[1])
        pm.Normal("y", design @ beta, pm.HalfCauchy("sigma", 2.5), observed=y)
    return model


def radon(y: Any, county: Any, log_uranium: Any, floor: Any) -> pm.Model:
    with pm.Model() as model:
        z = pm.Normal("z", shape=int(county.max()) + 1)
        beta, mu_alpha = pm.Normal("beta", 0, 10, shape=2), pm.Normal("mu_alpha", 0, 10)
        alpha = pm.Deterministic("alpha", mu_alpha + pm.HalfNormal("sigma_alpha", 1) * z)
        mean = alpha[county] + beta[0] * log_uranium + beta[1] * floor
        pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=y)
    return model
