"""Which update each variable gets. A near miss must never get a closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.gibbs import planning
from bayesjax.models.target import build_target

pytestmark = pytest.mark.usefixtures("x64")

GROUP, X = np.array([0, 1, 1, 2]), np.array([0.5, 1.0, 2.0, 3.0])
NORMAL, GAMMA, BETA = dist.Normal(0, 1).iid(3), dist.Gamma(2, 1).iid(3), dist.Beta(2, 2).iid(3)
VARIANCE, SIMPLEX = dist.InverseGamma(2, 1).iid(3), dist.Dirichlet(np.ones(3))
LABELS = dist.Bernoulli(0.5).iid(4)
GENERAL = "NUTS"


@jax.custom_jvp
def with_wrong_slope(x):
    return 2 * x


with_wrong_slope.defjvp(lambda args, tangents: (2 * args[0], tangents[0]))

CASES = {
    "indexed mean": (NORMAL, lambda v: dist.Normal(1 - v[GROUP] * X / 2, X), "conjugate normal"),
    "design": (NORMAL, lambda v: dist.Normal(np.vander(X, 3) @ v, 1), "conjugate normal, jointly"),
    "difference": (NORMAL, lambda v: dist.Normal(v[GROUP] - v[0], 1), "conjugate normal, jointly"),
    "product": (NORMAL, lambda v: dist.Normal(v[GROUP] * v[0], 1), GENERAL),
    "kink": (NORMAL, lambda v: dist.Normal(jnp.where(v > 9, 9, v)[GROUP], 1), GENERAL),
    "also in the scale": (NORMAL, lambda v: dist.Normal(v[GROUP], jnp.exp(v[0])), GENERAL),
    "heavy tails": (NORMAL, lambda v: dist.StudentT(4, v[GROUP], 1), GENERAL),
    "custom slope": (NORMAL, lambda v: dist.Normal(with_wrong_slope(v)[GROUP], 1), GENERAL),
    "stopped": (NORMAL, lambda v: dist.Normal(jax.lax.stop_gradient(v)[GROUP], 1), GENERAL),
    "exposure": (GAMMA, lambda v: dist.Poisson(v[GROUP] * X), "conjugate gamma"),
    "background": (GAMMA, lambda v: dist.Poisson(v[GROUP] + 1e-9), GENERAL),
    "sum of rates": (GAMMA, lambda v: dist.Poisson(v[GROUP] + v[0]), GENERAL),
    "root of two": (GAMMA, lambda v: dist.Poisson(jnp.sqrt(v[GROUP] * v[0])), GENERAL),
    "precision": (GAMMA, lambda v: dist.Normal(0, X / jnp.sqrt(v[GROUP])), "conjugate gamma"),
    "gamma scale": (GAMMA, lambda v: dist.Normal(0, v[GROUP]), GENERAL),
    "gamma variance": (GAMMA, lambda v: dist.Normal(0, jnp.sqrt(v[GROUP])), GENERAL),
    "variance": (VARIANCE, lambda v: dist.Normal(0, v[GROUP] ** 0.5), "conjugate inverse gamma"),
    "trials": (BETA, lambda v: dist.Binomial(5, v[GROUP]), "conjugate beta"),
    "thinned": (BETA, lambda v: dist.Binomial(5, 0.99 * v[GROUP]), GENERAL),
    "categories": (SIMPLEX, lambda v: dist.Categorical(v), "conjugate Dirichlet"),
    "noisy categories": (SIMPLEX, lambda v: dist.Categorical(0.7 * v + 0.1), GENERAL),
    "own rows": (LABELS, lambda v: dist.Normal(jnp.asarray(X)[v], 1), "enumeration, all at once"),
    "shared rows": (LABELS, lambda v: dist.Normal(v[GROUP] * X, 1), "enumeration, all at once"),
    "neighbours": (LABELS, lambda v: dist.Normal(v + jnp.roll(v, 1), 1), "enumeration, in 2 turns"),
    "total": (LABELS, lambda v: dist.Normal(v.sum(), 1), "enumeration, one at a time"),
    "running": (LABELS, lambda v: dist.Normal(jnp.cumsum(v), 1), "enumeration, one at a time"),
    "sorted": (LABELS, lambda v: dist.Normal(jnp.sort(v), 1), "enumeration, one at a time"),
    "self-indexed": (LABELS, lambda v: dist.Normal(v[v], 1), "enumeration, one at a time"),
    "counts": (dist.Poisson(3).iid(4), lambda v: dist.Normal(v, 1), "integer slice, all at once"),
}


@pytest.fixture
def updates(monkeypatch):
    monkeypatch.setattr(planning, "hoisted", lambda kernel: kernel)  # It alone would compile.
    return lambda model, **data: planning.plan_sweep(build_target(model, data=data)).updates


@pytest.mark.parametrize(("prior", "likelihood", "expected"), CASES.values(), ids=CASES)
def test_update_follows_the_traced_form(updates, prior, likelihood, expected):
    assert updates(bj.Model(v=prior, y=likelihood), y=np.ones(4)) == {"v": expected}


def test_a_factor_spoils_conjugacy(updates):
    model = bj.Model(v=NORMAL, y=lambda v: dist.Normal(v, 1), f=lambda v: bj.Factor(-(v**4)))
    assert updates(model, y=np.ones(3)) == {"v": GENERAL}


def test_labels_of_vectors_are_independent(updates):
    model = bj.Model(
        centres=dist.Normal(0, 3).iid(2, 2),
        z=LABELS,
        y=lambda centres, z: dist.MultivariateNormal(centres[z], np.eye(2) + 0.5),
    )
    expected = {"centres": "conjugate normal, jointly", "z": "enumeration, all at once"}
    assert updates(model, y=np.ones((4, 2))) == expected


@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_gradient_methods_refuse_discrete_variables_by_name(method):
    with pytest.raises(bj.ModelError, match="'label' is discrete"):
        bj.sample(bj.Model(label=LABELS, x=NORMAL), method=method)


def test_counts_with_a_total_are_refused_where_they_could_not_move():
    probs = np.ones(3) / 3
    with pytest.raises(bj.ModelError, match="'m' holds counts"):
        bj.sample(bj.Model(m=dist.Multinomial(6, probs)), method="metropolis")
    with pytest.raises(bj.ModelError, match="total count of 'm'"):
        bj.sample(bj.Model(n=dist.Poisson(6), m=lambda n: dist.Multinomial(n, probs)))
