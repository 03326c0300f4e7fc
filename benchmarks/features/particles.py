"""The particle filter beside the `particles` package, and tempered SMC beside BlackJAX."""

import functools
import importlib.util
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax import montecarlo as mc
from benchmarks.features.row import Row, seconds_later, seconds_once

RHO, SCALE = 0.9, 0.7
AUTOREGRESSION = mc.StateSpaceModel(
    dist.Normal(0.0, 1.0),
    lambda state, rho: dist.Normal(rho * state, SCALE),
    lambda state: dist.Normal(state, 1.0),
)
PRIOR_SCALE = 2.5

# BlackJAX's target ESS, leapfrog steps in a path and moves in a stage, tuned for each problem.
Setting = tuple[float, int, int]


def rows() -> Iterator[Row]:
    yield filter_row(100, 1000)
    yield filter_row(1000, 100_000)
    if importlib.util.find_spec("particles"):
        yield smoother_row(100, 1000)
        yield smoother_row(100, 20_000)
    if importlib.util.find_spec("blackjax"):
        yield smc_row(rows=50, dimension=3, particles=4000, runs=50, setting=(0.7, 2, 2))
        yield smc_row(rows=200, dimension=20, particles=1000, runs=48, setting=(0.7, 3, 3))


def series(steps: int) -> np.ndarray:
    rng, states = np.random.default_rng(0), [0.0]
    for _ in range(steps):
        states.append(RHO * states[-1] + SCALE * rng.normal())
    return states[1:] + rng.normal(size=steps)


def particles_filter(y: np.ndarray, count: int, history: bool = False):
    import particles
    from particles import kalman, state_space_models

    model = kalman.LinearGauss(rho=RHO, sigmaX=SCALE, sigmaY=1.0, sigma0=1.0)
    bootstrap = state_space_models.Bootstrap(ssm=model, data=y)
    run = particles.SMC(fk=bootstrap, N=count, store_history=history)
    run.run()
    return run


def numpy_filter(y: np.ndarray, count: int) -> float:
    """The same job: systematic resampling when the ESS falls to half."""
    rng, total = np.random.default_rng(0), 0.0
    states, log_weights = rng.normal(size=count), np.full(count, -np.log(count))
    for value in y:
        log_weights = log_weights - 0.5 * (value - states) ** 2
        weights = np.exp(log_weights - log_weights.max())
        gain = log_weights.max() + np.log(weights.sum())
        total, log_weights, weights = total + gain, log_weights - gain, weights / weights.sum()
        if weights @ weights > 2 / count:
            points = (np.arange(count) + rng.random()) / count
            states = states[np.minimum(np.searchsorted(weights.cumsum(), points), count - 1)]
            log_weights = np.full(count, -np.log(count))
        states = RHO * states + SCALE * rng.normal(size=count)
    return total


def filter_row(steps: int, count: int) -> Row:
    y, is_installed = series(steps), importlib.util.find_spec("particles")
    peer = particles_filter if is_installed else numpy_filter
    ours = seconds_later(
        lambda: mc.particle_filter(AUTOREGRESSION, y, params={"rho": RHO}, num_particles=count)
    )
    peer(y[:20], count)  # its resampler compiles
    theirs = (seconds_later if steps * count < 1e7 else seconds_once)(lambda: peer(y, count))
    size, name = f"{steps:,} steps, {count:,} particles", "particles" if is_installed else "NumPy"
    return Row("particle filter", size, name, ours, theirs, 3)


def smoother_row(steps: int, count: int) -> Row:
    """Both try three other particles at each step back."""
    y, options = series(steps), {"num_particles": count, "num_paths": count}
    ours = seconds_later(
        lambda: mc.particle_smoother(AUTOREGRESSION, y, params={"rho": RHO}, **options)
    )
    theirs = seconds_later(
        lambda: particles_filter(y, count, True).hist.backward_sampling_mcmc(count, nsteps=3)
    )
    size = f"{steps:,} steps, {count:,} particles and paths"
    return Row("particle smoother", size, "particles", ours, theirs, 2 if count > 1000 else 1)


def logistic_data(rows: int, dimension: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, dimension)) + 0.5 * rng.normal(size=(rows, 1))
    logits = design @ rng.normal(size=dimension) / np.sqrt(dimension)
    return {"design": design, "signs": np.sign(logits + rng.logistic(size=rows))}


def logistic(beta: jax.Array, data: dict[str, jax.Array]) -> jax.Array:
    return jnp.sum(jax.nn.log_sigmoid(data["signs"] * (data["design"] @ beta)))


def reference_evidence(prior: dist.Distribution, data: dict[str, np.ndarray]) -> float:
    """By importance sampling from a wide fit to the posterior, to a small part of SMC's error."""
    draws = bj.smc(logistic, prior, data=data).draws.reshape(-1, *prior.shape)
    proposal = dist.MultivariateStudentT(
        10, draws.mean(axis=0), np.linalg.cholesky(np.cov(draws.T))
    )

    def joint(beta: jax.Array, data: dict[str, jax.Array]) -> jax.Array:
        return logistic(beta, data) + prior.log_prob(beta).sum()

    return mc.importance(joint, proposal, num_draws=200_000, data=data).log_evidence


def blackjax_smc(data, count: int, setting: Setting) -> Callable[[int], float]:
    """One compiled loop, with HMC under the particles' covariance and paths of a quarter turn."""
    import blackjax
    from blackjax import smc

    target_ess, num_steps, num_moves = setting
    dimension = data["design"].shape[1]

    def stage(carry):
        state, key, total = carry
        covariance = jnp.cov(state.particles.T, aweights=state.weights)
        tuning = {"step_size": 1.5 / num_steps, "inverse_mass_matrix": covariance}
        algorithm = blackjax.adaptive_tempered_smc(
            lambda beta: -0.5 * jnp.sum((beta / PRIOR_SCALE) ** 2),
            lambda beta: logistic(beta, data),
            functools.partial(blackjax.hmc.build_kernel(), num_integration_steps=num_steps),
            blackjax.hmc.init,
            smc.extend_params(tuning),
            smc.resampling.systematic,
            target_ess,
            num_mcmc_steps=num_moves,
        )
        key, stage_key = jax.random.split(key)
        state, info = algorithm.step(stage_key, state)
        return state, key, total + info.log_likelihood_increment

    @jax.jit
    def run(seed):
        key, prior_key = jax.random.split(jax.random.key(seed))
        state = smc.tempered.init(PRIOR_SCALE * jax.random.normal(prior_key, (count, dimension)))
        return jax.lax.while_loop(lambda c: c[0].tempering_param < 1, stage, (state, key, 0.0))[2]

    def log_evidence(seed: int) -> float:
        with jax.enable_x64(True):
            return float(run(seed))

    return log_evidence


def seconds_and_error(log_evidence: Callable[[int], float], truth: float, runs: int):
    """The median time of a run once compiled, and the mean squared error over seeds."""
    values = [log_evidence(runs)]
    times = [seconds_once(lambda s=seed: values.append(log_evidence(s))) for seed in range(runs)]
    return float(np.median(times)), float(np.mean((np.array(values) - truth) ** 2))


def smc_row(rows: int, dimension: int, particles: int, runs: int, setting: Setting) -> Row:
    """Times are for an error of 0.05 in the log evidence, whose square falls as 1 / particles."""
    data, prior = logistic_data(rows, dimension), dist.Normal(0.0, PRIOR_SCALE).iid(dimension)
    truth = reference_evidence(prior, data)

    def with_bayesjax(seed: int) -> float:
        return bj.smc(logistic, prior, data=data, key=seed, num_particles=particles).log_evidence

    contestants = with_bayesjax, blackjax_smc(data, particles, setting)
    ours, theirs = (np.prod(seconds_and_error(c, truth, runs)) / 0.05**2 for c in contestants)
    size = f"logistic regression, {rows} rows by {dimension}"
    return Row("tempered SMC at equal error", size, "BlackJAX", ours, theirs, 2)
