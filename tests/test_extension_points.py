"""A kernel, its warm-up scheme and a distribution, written here with no change to the package."""

import jax
import jax.numpy as jnp
import numpy as np
from checks import assert_moments
from scipy import stats

import bayesjax as bj
from bayesjax.adaptation.scheme import Tuning, filled, geometric_mean, nudged, tuning_for
from bayesjax.distributions.parameters import POSITIVE
from bayesjax.kernels import Kernel, State, pytree_dataclass
from bayesjax.kernels.accept import acceptance_probability, select


@pytree_dataclass
class BoxWalk(Kernel):
    """Metropolis with uniform steps. Its `info` is the acceptance probability."""

    width: float

    def init(self, position):
        return State(position, self.logdensity(position), None, jnp.zeros(()))

    def noise(self, state, key):
        return jax.random.uniform(key, (2,))

    def step(self, state, noise):
        proposed = self.init(state.position + self.width * (noise[0] - 0.5))
        acceptance = acceptance_probability(proposed.log_density - state.log_density)
        return select(noise[1] < acceptance, proposed, state)._replace(info=acceptance)


@pytree_dataclass
class BoxTuning(Tuning):
    width: jax.Array

    def apply(self, kernel):
        return kernel.replace(width=self.width)

    def update(self, info, rate):
        return BoxTuning(nudged(self.width, info - 0.44, rate))

    def pooled(self):
        return BoxTuning(geometric_mean(self.width))


@tuning_for.register
def _for_box(kernel: BoxWalk, position, options):
    return BoxTuning(filled(kernel.width, (), options.dtype))


class Rayleigh(bj.distributions.Distribution):
    domains = {"scale": POSITIVE}
    support = bj.constraints.positive

    def __init__(self, scale):
        super().__init__(scale=scale)

    def _log_density(self, value):
        return jnp.log(value / self.scale**2) - (value / self.scale) ** 2 / 2

    def _draw(self, key, shape):
        return self.scale * jnp.sqrt(2 * jax.random.exponential(key, shape))


def test_a_new_kernel_is_tuned_by_its_new_scheme_and_run():
    kernel = BoxWalk(jax.tree_util.Partial(lambda x: -((x - 3) ** 2) / 200), width=0.01)
    states = jax.vmap(kernel.init)(jnp.zeros(4))
    kernel, states = bj.warmup(kernel, states, 0, 600)
    _, trace = bj.run(kernel, states, 1, 4000)
    assert abs(trace.info.mean() - 0.44) < 0.15
    assert_moments(trace.position, 3, 10)


def test_a_new_distribution_draws_and_serves_in_a_model():
    exact = stats.rayleigh(scale=2)
    assert_moments(Rayleigh(2).sample(0, (4, 1000)), exact.mean(), exact.std())
    assert Rayleigh(2).log_prob(-1) == -np.inf
    fit = bj.sample(bj.Model(x=Rayleigh(2)), progress=False)
    assert_moments(fit.draws["x"], exact.mean(), exact.std())
