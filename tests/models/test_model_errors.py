import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.models.model import Factor, Model
from bayesjax.models.target import build_target

N = dist.Normal
LINE = Model(slope=N(), y=lambda slope, x, sigma=1.0: N(slope * x, sigma))
GROUPS = Model(effect=N().iid(3), y=lambda effect, group: N(effect[group], 1))
X = np.arange(3.0)
GAP = np.array([0, np.nan, 1])


def observing(likelihood):
    return Model(p=dist.Beta(2, 2), y=likelihood)


def refusal(model, data=None, **options):
    with pytest.raises(bj.ModelError) as caught:
        build_target(model, data=data, **options)
    return str(caught.value)


BAD_DATA = {
    "nan": (LINE, {"x": X, "y": GAP}, "data 'y' is NaN or missing at index [1]", "np.ma"),
    "nan input": (LINE, {"x": GAP, "y": X}, "data 'x' is NaN or missing at index [1]"),
    "null": (LINE, pl.DataFrame({"x": X, "y": [1, None, 2]}), "'y' is NaN or missing at index [1]"),
    "infinite": (LINE, {"x": X, "y": [0, 1, np.inf]}, "data 'y' is inf at index [2]"),
    "fraction": (observing(lambda p: dist.Poisson(p)), {"y": [1, 2.5]}, "is 2.5 at index [1]"),
    "zero": (observing(lambda p: dist.LogNormal(p)), {"y": [1, 0]}, "is 0 at index [1]"),
    "over n": (
        observing(lambda p, n: dist.Binomial(n, p)),
        {"y": [1, 7], "n": [9, 5]},
        "data 'y' is 7 at index [1]",
        "at most 5",
    ),
    "one bound": (observing(lambda p: dist.Uniform(0, p)), {"y": [-1, 5]}, "at least 0"),
    "column": (LINE, {"x": X, "y": X[:, None]}, "shape (3, 1)", "ravel"),
    "column input": (LINE, {"x": X[:, None], "y": X}, "shape (3, 1)", "ravel"),
    "column in a factor": (
        Model(b=N(), f=lambda b, x, y: Factor(-((y - b * x) ** 2))),
        {"x": X, "y": X[:, None]},
        "ravel",
    ),
    "length": (LINE, {"x": X, "y": X[:2]}, "'y' has shape (2,)", "shape (3,)"),
    "misspelt variable": (LINE, {"x": X, "Y": X}, "names 'Y'", "Did you mean 'y'?"),
    "misspelt input": (LINE, {"x": X, "y": X, "sigm": 1}, "Did you mean 'sigma'?"),
    "misspelt column": (LINE, pd.DataFrame({"x": X, "Y": X}), "Did you mean 'Y'?"),
    "misspelt parent": (Model(mean=N(), y=lambda meen: N(meen)), {"y": X}, "Did you mean 'mean'?"),
    "scale": (LINE, {"x": X, "y": X, "sigma": [1, -2, 1]}, "For 'y'", "scale is -2 at index [1]"),
    "fixed scale": (observing(lambda p: N(p, -1)), {"y": X}, "'y'", "scale is -1"),
    "index": (GROUPS, {"y": X, "group": [1, 2, 3]}, "entry 3", "data 'group' at index [2]"),
    "negative index": (GROUPS, {"y": X, "group": [0, -4, 1]}, "entry -4", "index [1]"),
    "index that is also a size": (
        Model(b=lambda group: N().iid(int(group.max())), y=lambda b, group: N(b[group], 1)),
        {"y": X, "group": [1, 2, 1]},
        "data 'group' at index [1]",
    ),
    "fixed index": (Model(b=N().iid(3), y=lambda b: N(b[3], 1)), {"y": X}, "3"),
    "float index": (GROUPS, {"y": X + 0.5, "group": X}, "data 'group' holds floats"),
    "scalar index": (GROUPS, {"y": X, "group": 3}, "entry 3", "data 'group'"),
    "latent index": (
        Model(k=dist.DiscreteUniform(1, 3), y=lambda k, x: N(x[k], 1)),
        {"x": X, "y": 0},
        "entry 3 of an axis of length 3",
    ),
    "category": (
        GROUPS,
        pd.DataFrame({"y": X, "group": pd.Categorical(["a", "b", "a"])}),
        "data 'group' holds text or categories",
    ),
    "text": (LINE, {"x": X, "y": ["a", "b", "c"]}, "data 'y'", "array of numbers"),
    "derived": (Model(a=N(), b=lambda a: 2 * a), {"b": 1}, "'b'", "no distribution"),
    "all observed": (LINE, {"slope": 1, "x": X, "y": X}, "nothing to sample"),
    "not a dict": (LINE, X, "dict or a data frame"),
    "no return": (Model(a=N(), b=lambda a: None), None, "'b' returned None"),
    "python if": (Model(a=N(), b=lambda a: N(1 if a else 2)), None, "for 'b' uses Python's `if`"),
    "size of unseen": (Model(a=lambda y: N().iid(len(y)), y=lambda a: N(a)), None, "cycle"),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_are_named(case):
    model, data, *phrases = BAD_DATA[case]
    message = refusal(model, data)
    assert all(phrase in message for phrase in phrases), message


@pytest.mark.parametrize(
    ("variables", "phrase"),
    [
        ({"a": lambda b: N(b), "b": lambda a: N(a)}, "cycle: a -> b -> a"),
        ({"y": lambda y: N(y[0]).iid(len(y))}, "cycle: y -> y"),
        ({"a": 3.0}, "'a' is 3.0"),
        ({"a": N}, "'a' is <class"),
        ({"a": lambda *parents: N()}, "must name each"),
        ({}, "empty"),
    ],
)
def test_a_bad_model_is_refused_when_it_is_written(variables, phrase):
    with pytest.raises(bj.ModelError, match=phrase):
        Model(**variables)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"init": {"P": 0.5}}, "Did you mean 'p'?"),
        ({"init": {"p": 2}}, "'p' in `init` is 2; it must be strictly between 0 and 1"),
        ({"starts": {"p": [0.5, 1]}}, "'p' in `starts` is 1"),
        ({"init": {"p": [0.5, 0.5]}}, "shape (2,) in `init`"),
        ({"init": {"y": 0}}, "observed"),
        ({"constraints": {"p": bj.constraints.positive}}, "supports"),
    ],
)
def test_bad_options_are_named(options, phrase):
    assert phrase in refusal(observing(lambda p: N(p)), {"y": X}, **options)


def test_deliberate_gaps_and_clipping_are_allowed():
    def likelihood(effect, group, x):
        return N(effect.at[group].get(mode="clip") + jnp.nan_to_num(x), 1)

    build_target(
        Model(effect=N().iid(3), y=likelihood), data={"y": X, "x": GAP, "group": [0, 5, -1]}
    )


def test_a_bad_start_is_laid_to_its_variable():
    target = build_target(Model(s=N(), y=lambda s: N(0, s)), data={"y": X})
    assert "For 'y', Normal's scale is -1" in target.explain_bad_start([-1.0])
    target = build_target(observing(lambda p: dist.Uniform(0, p)), data={"y": [0.1, 3]})
    assert "'y' is 3 at index [1]" in target.explain_bad_start([0.0])


def test_simulate_and_log_probs_refuse_bad_data():
    with pytest.raises(bj.ModelError, match=r"data 'group' at index \[1\]"):
        GROUPS.simulate(0, {"effect": jnp.zeros(3), "group": [0, 3]})
    with pytest.raises(bj.ModelError, match=r"data 'group' at index \[0\]"):
        GROUPS.log_probs({"effect": X, "group": [3], "y": [0]})
    with pytest.raises(bj.ModelError, match="Did you mean 'effect'"):
        GROUPS.simulate(0, {"Effect": X, "group": [0]})
    with pytest.raises(bj.ModelError, match="needs a value for 'effect'"):
        GROUPS.log_probs({"group": [0], "y": [0]})
