"""The effects of coaching in eight schools (Rubin 1981), as a non-centred hierarchy."""

import numpy as np
from jax.scipy.stats import cauchy, norm

import bayesjax as bj


def logdensity(params, data):
    mu, tau, z = params["mu"], params["tau"], params["z"]
    prior = norm.logpdf(mu, 0, 5) + cauchy.logpdf(tau, 0, 5) + norm.logpdf(z).sum()
    return prior + norm.logpdf(data["y"], mu + tau * z, data["sigma"]).sum()


data = {"y": [28, 8, -3, 7, -1, 1, 18, 12], "sigma": [15, 10, 16, 11, 9, 11, 10, 18]}
init = {"mu": 0.0, "tau": 1.0, "z": np.zeros(8)}
fit = bj.sample(logdensity, init, data=data, constraints={"tau": bj.constraints.positive}, key=0)
print(fit.summary())
print(fit)
