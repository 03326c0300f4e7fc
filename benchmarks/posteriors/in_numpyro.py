"""Three reference posteriors for NumPyro. Each takes the data of the hand-written density."""

from typing import Any

import numpyro
from numpyro import distributions as dist


def eight_schools(y: Any, sigma: Any) -> None:
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("school", len(sigma)):
        theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("z", dist.Normal()))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def ark(y: Any, design: Any) -> None:
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand(design.shape[1:]))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(2.5))
    numpyro.sample("y", dist.Normal(design @ beta, sigma), obs=y)


def radon(y: Any, county: Any, log_uranium: Any, floor: Any) -> None:
    z = numpyro.sample("z", dist.Normal().expand([int(county.max()) + 1]))
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([2]))
    mu_alpha = numpyro.sample("mu_alpha", dist.Normal(0, 10))
    sigma_alpha = numpyro.sample("sigma_alpha", dist.HalfNormal(1))
    sigma_y = numpyro.sample("sigma_y", dist.HalfNormal(1))
    alpha = numpyro.deterministic("alpha", mu_alpha + sigma_alpha * z)
    mean = alpha[county] + beta[0] * log_uranium + beta[1] * floor
    numpyro.sample("y", dist.Normal(mean, sigma_y), obs=y)
