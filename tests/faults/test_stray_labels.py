"""Group labels that JAX would wrap or clamp, and columns that cannot be labels at all."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.models.target import build_target, build_targets

GROUP = np.arange(12) % 3
Y = GROUP + np.random.default_rng(0).normal(size=12)
CODES = pd.Series([*"abca", None, *"cabcabc"], dtype="category").cat.codes
SIZED_BY_DATA = bj.Model(
    effect=lambda group: dist.Normal(0, 5).iid(int(group.max()) + 1),
    y=lambda effect, group: dist.Normal(effect[group], 1),
)
OF_FIXED_SIZE = bj.Model(
    effect=dist.Normal(0, 5).iid(3), y=lambda effect, group: dist.Normal(effect[group], 1)
)


def likelihood(effect, data):
    return -0.5 * jnp.sum((data["y"] - effect[data["group"]]) ** 2)


def by_group(effect, data):
    return likelihood(effect, data) - jnp.sum(effect**2) / 50


@pytest.mark.parametrize("model", [SIZED_BY_DATA, OF_FIXED_SIZE])
def test_a_missing_category_does_not_join_the_last_group(model):
    with pytest.raises(bj.ModelError, match=r"data 'group' is -1 at index \[4\].*missing category"):
        bj.sample(model, data={"y": Y, "group": CODES})


def test_nor_in_a_numpyro_model():
    import numpyro

    def model(group, y):
        effect = numpyro.sample("effect", numpyro.distributions.Normal(0, 5).expand([3]))
        numpyro.sample("y", numpyro.distributions.Normal(effect[group], 1), obs=y)

    with pytest.raises(bj.ModelError, match=r"is -1 at index \[4\]"):
        bj.sample(bj.from_numpyro(model, CODES.to_numpy(), Y))


@pytest.mark.parametrize(
    ("group", "remedy"), [(CODES, "missing category"), (GROUP + 1, "Subtract 1")]
)
def test_a_log_density_with_stray_labels_is_not_passed(group, remedy):
    with pytest.warns(bj.ConvergenceWarning, match=f"data 'group' is .*{remedy}"):
        fit = bj.sample(by_group, np.zeros(3), data={"y": Y, "group": group}, num_draws=200)
    assert not fit.converged


@pytest.mark.parametrize("fit", [bj.sample, bj.approximate.laplace, bj.approximate.mle])
def test_an_effect_left_without_data_is_laid_to_the_labels(fit):
    with pytest.raises(bj.ModelError, match=r"x\[0\].*Look first.*data 'group' is 3"):
        fit(likelihood, np.zeros(3), data={"y": Y, "group": GROUP + 1})


def test_closed_over_labels_that_count_from_one():
    target = build_target(lambda x: by_group(x, {"y": Y, "group": GROUP + 1}), np.zeros(3))
    assert "A closed-over index is 3" in target.warnings[0]


def test_each_set_of_a_batch_answers_for_its_own_labels():
    data = {"y": np.stack([Y] * 3), "group": np.stack([CODES, GROUP, CODES])}
    targets = build_targets(by_group, np.zeros(3), data=data)
    assert [len(target.warnings) for target in targets] == [1, 0, 1]
    targets = build_targets(OF_FIXED_SIZE, data=data)
    assert [isinstance(target, bj.ModelError) for target in targets] == [True, False, True]


@pytest.mark.parametrize(
    "read",
    [
        lambda effect, group: jnp.where(group >= 0, effect[group], 0),
        lambda effect, group: jnp.where(group < 0, 0, effect[group]),
        lambda effect, group: (group != -1) * effect[group],
        lambda effect, group: jnp.where(np.asarray(group) >= 0, effect[group], 0),
        lambda effect, group: effect[jnp.where(group >= 0, group, 0)],
        lambda effect, group: effect.at[group].get(mode="clip"),
        lambda effect, group: effect[np.arange(3) - 1],
    ],
)
def test_deliberate_negative_indices_raise_no_alarm(read):
    target = build_target(lambda x, group: -jnp.sum(read(x, group) ** 2), np.zeros(3), data=CODES)
    assert not target.warnings


@pytest.mark.parametrize(("source", "init"), [(SIZED_BY_DATA, None), (by_group, np.zeros(3))])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"y": Y, "group": pd.array([*GROUP[:11], None], "Int64")}, r"missing at index \[11\]"),
        (pd.DataFrame({"y": Y, "group": [*"abc"] * 4}), "return_inverse"),
        (pl.LazyFrame({"y": Y, "group": GROUP}), r"holds no values yet. Pass frame.collect"),
    ],
    ids=["null", "text", "lazy"],
)
def test_unusable_labels_are_explained(source, init, data, message):
    with pytest.raises(bj.ModelError, match=message):
        bj.sample(source, init, data=data)
