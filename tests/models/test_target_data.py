import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from jax.scipy.stats import norm

from bayesjax import ModelError
from bayesjax.models.compiled import compile_once
from bayesjax.models.density import Density
from bayesjax.models.precision import computing_in
from bayesjax.models.target import build_target


def value_at_one(logdensity, data):
    target = build_target(logdensity, 1.0, data=data)
    with computing_in(np.float64):
        arguments = target.density, target.points[0]
        return float(compile_once(Density.value_and_grad, *arguments)(*arguments)[0])


def scaled_sum(mu, data):
    return mu * jnp.sum(data["y"])


@pytest.mark.parametrize(
    "y",
    [
        [1, 2, 3],
        range(1, 4),
        np.array([1, 2, 3], np.uint8),
        np.array([1, 2, 3], object),
        np.ma.masked_array([1, 2, 3]),
        pd.Series([1, 2, 3], index=[7, 8, 9], dtype="Int64"),
        pl.Series([1.0, 2.0, 3.0]),
        6,
    ],
    ids=lambda y: type(y).__name__,
)
def test_containers_of_numbers_arrive_as_one_array(y):
    assert value_at_one(scaled_sum, {"y": y}) == 6
    assert len(jax.tree.leaves(build_target(scaled_sum, 1.0, data={"y": y}).density)) == 1


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_a_frame_works_whatever_its_unused_columns_hold(frame_type):
    frame = frame_type({"y": [1, 2, 3], "x": [0.5, 0, 0], "id": list("aba"), "gap": [1, None, 2]})

    def logdensity(mu, frame):
        predictions = frame[["y", "x"]] @ jnp.array([mu, 10 * mu])
        return predictions.sum() + 100 * len(frame) + 1000 * frame.y[frame["id"] == "a"].sum()

    assert value_at_one(logdensity, frame) == 11 + 300 + 4000
    with pytest.raises(ModelError, match="Did you mean 'gap'"):
        build_target(lambda mu, frame: frame.gaps, 1.0, data=frame)


def test_sizes_masks_flags_and_numpy_work_together():
    data = {
        "N": 3,
        "y": np.array([1.0, 2.0, 4.0]),
        "keep": [True, False, True],
        "group": [0, 1, 1],
        "w": [1.0, np.e],
        "link": "log",
        "offset": None,
        "robust": True,
    }

    def logdensity(mu, data):
        assert list(data)[:2] == ["N", "y"] and data["link"] == "log"
        assert data["offset"] is None and data["robust"] is True
        total = jnp.ones(data["N"]).sum() + sum(data["y"][i] for i in range(data["N"] - 1))
        total += 10 * data["y"][data["keep"]].sum() + 100 * jnp.ones(data["group"].max() + 1).sum()
        return mu * total + 1000 * np.log(data["w"]).sum()

    assert value_at_one(logdensity, data) == 6 + 50 + 200 + 1000


def test_a_size_may_bound_a_loop():
    def logdensity(mu, data):
        return jax.lax.fori_loop(0, data["N"], lambda i, total: total + mu * data["y"][i], 0.0)

    assert value_at_one(logdensity, {"N": 2, "y": [1, 2, 4]}) == 3


def test_objects_and_random_keys_pass_through():
    data = {"config": types.SimpleNamespace(y=np.arange(4.0)), "key": jax.random.key(0)}

    def logdensity(mu, data):
        return mu * data["config"].y.sum() + jax.random.key_data(data["key"]).sum()

    assert value_at_one(logdensity, data) == 6


def test_the_users_arrays_are_never_changed():
    def logdensity(mu, data):
        y = data["y"]
        y[0] = 0
        return mu * y.sum()

    y = np.array([1.0, 2.0])
    assert value_at_one(logdensity, {"y": y}) == 2
    assert y[0] == 1 and y.flags.writeable


@pytest.mark.parametrize(
    "y",
    [
        [1.0, np.nan, 3.0],
        [1, None, 3],
        np.ma.masked_array([1, 2, 3], [False, True, False]),
        pd.Series([True, None, False], dtype="boolean"),
        pl.Series([1, None, 3]),
    ],
    ids=lambda y: type(y).__name__,
)
def test_missing_values_are_named_with_their_index(y):
    target = build_target(scaled_sum, 1.0, data={"unused": [np.nan], "y": y})
    explanation = target.explain_bad_start(target.points[0])
    assert "data 'y' is NaN or missing at index [1]" in explanation
    assert "unused" not in explanation


def test_missing_values_that_the_density_skips_are_fine():
    def logdensity(mu, y):
        return mu * y[~np.isnan(y)].sum()

    assert value_at_one(logdensity, [1, None, 3]) == 4


@pytest.mark.parametrize(
    ("logdensity", "message"),
    [
        (lambda mu, data: data["heigth"].sum(), "Did you mean 'height'"),
        (lambda mu, data: jnp.ones(data["N"]) @ data["heigth"], "Did you mean 'height'"),
        (lambda mu, data: jnp.ones(data["N"]).sum() * np.exp(mu), "jax.numpy"),
        (lambda mu, data: jnp.sum(mu * data["height"].values), "plain arrays"),
        (lambda mu, data: (mu * jnp.ones(2))[data["group"]].sum(), "'group' is NaN or missing"),
        (lambda mu, data: jnp.sum(mu * data["name"]), "Turn them into numbers"),
        (lambda mu: mu, "since `data` is given"),
    ],
)
def test_bad_use_of_data_is_explained(logdensity, message):
    data = {"N": 2, "height": pd.Series([1.0, 2.0]), "group": [0, None], "name": ["a", "b"]}
    with pytest.raises(ModelError, match=message):
        build_target(logdensity, 1.0, data=data)


@pytest.mark.parametrize(
    ("logdensity", "is_accident"),
    [
        (lambda b, d: -jnp.sum((d["column"] - b * d["flat"]) ** 2), True),
        (lambda b, d: norm.logpdf(d["column"], b * d["flat"], b).sum(), True),
        (lambda b, d: jax.jit(norm.logpdf)(d["flat"], b * d["column"] + 1).mean(), True),
        (lambda b, d: -jnp.sum((d["column"].ravel() - b * d["flat"]) ** 2), False),
        (lambda b, d: -jnp.sum((b * d["flat"][:, None] - d["flat"]) ** 2), False),
        (lambda b, d: -jnp.sum((b * d["column"] - d["column"].T) ** 2), False),
        (lambda b, d: jax.nn.logsumexp(d["column"] - b * d["flat"], axis=1).sum(), False),
        (lambda b, d: d["flat"] @ jnp.exp(d["column"] - b * d["flat"]) @ d["flat"], False),
    ],
)
def test_only_an_accidental_outer_sum_draws_a_warning(logdensity, is_accident):
    target = build_target(logdensity, 1.0, data={"column": np.ones((5, 1)), "flat": np.ones(5)})
    assert ["(5, 1)" in warning for warning in target.warnings] == [True] * is_accident
