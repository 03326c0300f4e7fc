"""Simulation-based calibration of the default path. Exits with 1 if any case goes wrong.

Each honest case must pass. Each planted case fits a posterior that is slightly wrong, and must
fail, which shows that the test has the power to catch a sampler with that bias.
"""

import argparse
import sys
import time
import warnings
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.evaluation import calibrate
from bayesjax.models.model import Factor

# For all honest cases and their quantities together.
FALSE_ALARM_RATE = 0.01


class Case(NamedTuple):
    model: bj.Model
    data: dict[str, Any]
    planted: Any = None
    """A term that is added to the log density of the fits, but not to the simulation."""
    sets_at_once: int = 20
    """A batch this small is fitted just as `bj.sample` would. A large one runs in lockstep."""


def regression(planted: Any = None) -> Case:
    model = bj.Model(
        beta=dist.Normal(0, 1).iid(3),
        sigma=dist.LogNormal(0, 0.5),
        y=lambda beta, sigma, x: dist.Normal(x @ beta, sigma),
    )
    x = np.random.default_rng(0).normal(size=(30, 3))
    return Case(model, {"x": x, "y": np.zeros(30)}, planted)


def hierarchy() -> Case:
    model = bj.Model(
        mu=dist.Normal(0, 5),
        tau=dist.HalfNormal(5),
        theta=lambda mu, tau: dist.Normal(mu, tau).iid(8),
        y=lambda theta, error: dist.Normal(theta, error),
    )
    return Case(model, {"error": np.linspace(9, 18, 8), "y": np.zeros(8)})


def mixture() -> Case:
    model = bj.Model(
        share=dist.Beta(3, 3),
        centres=dist.Ordered(dist.Normal(0, 2).iid(2)),
        y=lambda share, centres: dist.Mixture(
            jnp.stack([share, 1 - share]), dist.Normal(centres, 1)
        ),
    )
    return Case(model, {"y": np.zeros(30)})


def change_point() -> Case:
    model = bj.Model(
        switch=dist.DiscreteUniform(1, 19),
        rates=dist.Gamma(3, 1).iid(2),
        y=lambda switch, rates: dist.Poisson(jnp.where(np.arange(20) < switch, rates[0], rates[1])),
    )
    return Case(model, {"y": np.zeros(20, int)})


CASES = {
    "regression": regression(),
    "hierarchy": hierarchy(),
    "mixture": mixture(),
    "discrete": change_point(),
    "large_batch": regression()._replace(sets_at_once=1000),
    # Each beta has a posterior deviation near sigma / sqrt(30), and moves by about half of it.
    "planted_shift": regression(lambda beta, sigma: Factor(0.5 * 30**0.5 * beta[0] / sigma)),
    # The likelihood counts twice, so intervals are about 30% too short.
    "planted_narrowing": regression(
        lambda beta, sigma, x, y: Factor(dist.Normal(x @ beta, sigma).log_prob(y))
    ),
}


def run(name: str, num_sets: int, key: int) -> bool:
    """Prints one case, and returns whether it came out as it should."""
    model, data, planted, sets_at_once = CASES[name]
    fitted = model if planted is None else bj.Model(**model.variables, planted=planted)
    rate = FALSE_ALARM_RATE / sum(case.planted is None for case in CASES.values())
    start = time.perf_counter()
    print(f"== {name}", flush=True)
    try:
        with warnings.catch_warnings(action="ignore", category=bj.ConvergenceWarning):
            result = calibrate(
                fitted,
                data=data,
                simulator=model,
                num_sets=num_sets,
                false_alarm_rate=rate,
                sets_at_once=sets_at_once,
                key=key,
            )
    except bj.ModelError as error:
        print(f"FAILED to run: {error}\n")
        return False
    is_right = result.converged if planted is None else bool(result.flagged)
    outcome = ("Passed" if planted is None else "Caught") if is_right else "FAILED"
    print(f"{result}\n{outcome} in {time.perf_counter() - start:.0f} s.\n", flush=True)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.calibrate", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--num-sets", type=int, default=300, help="data sets for each case")
    parser.add_argument("--key", type=int, default=0)
    options = parser.parse_args()
    if failed := [name for name in options.cases if not run(name, options.num_sets, options.key)]:
        sys.exit(f"These cases failed: {', '.join(failed)}.")
    print(f"All came out right. A correct sampler fails at most {FALSE_ALARM_RATE:.0%} of runs.")


if __name__ == "__main__":
    main()
