"""What the Joints of NumPyro and PyMC models have in common."""

from typing import Any, NamedTuple

import jax
import numpy as np

from bayesjax.distributions.constraints import Constraint, Shape
from bayesjax.distributions.scalar_sets import show
from bayesjax.errors import ModelError
from bayesjax.models.data import Data, data_name, describe_non_finite
from bayesjax.models.joint import Joint, Terms
from bayesjax.models.layout import Layout
from bayesjax.models.recording import map_points
from bayesjax.trees import entry_name


class Evaluation(NamedTuple):
    """A model at one point. All but `jacobians` go by the name of the variable."""

    values: dict[str, Any]
    jacobians: list[Any]
    priors: dict[str, Any]
    pointwise: dict[str, Any]
    factors: dict[str, Any]
    observations: dict[str, Any]  # whatever `ForeignJoint.inspect` needs of them


class ForeignSet(Constraint):
    """A support of which only the size is known here. The model's library holds the bijection."""

    def __init__(self, shape: Shape, free_shape: Shape) -> None:
        super().__init__("the model's own", "inside its support")
        self.event_ndim = int(shape != free_shape)
        self.constant_entries = np.zeros(shape, bool)
        self._free_shape = free_shape

    def free_shape(self, shape: Shape) -> Shape:
        return self._free_shape

    def fixed(self, shape: Shape) -> np.ndarray:
        return self.constant_entries


class ForeignJoint(Joint):
    """A front end whose distributions and bijections are another library's."""

    numbers: Data
    has_factors = False
    observations: dict[str, np.ndarray]

    def evaluate(self, data: Any, free: dict[str, jax.Array]) -> Evaluation:
        """The model at the unconstrained values of its latent variables."""
        raise NotImplementedError

    def find_starts(self, target: Any, chosen: dict[str, np.ndarray]) -> np.ndarray:
        """Unconstrained rows, from natural values of some variables with a leading axis."""
        raise NotImplementedError

    def lay_out(self, shapes: dict[str, tuple[Shape, Shape]], derived: list[str]) -> None:
        """Take the natural and the unconstrained shape of each latent variable."""
        if not shapes:
            raise ModelError("There is nothing to sample: the model has no unobserved variable.")
        self._sets = {name: ForeignSet(*pair) for name, pair in shapes.items()}
        natural: dict[Any, Shape] = {(name,): pair[0] for name, pair in shapes.items()}
        self.layout = Layout(dict.fromkeys(shapes, 0.0), natural, self._sets)
        self.recorded, self.derived = (*shapes, *derived), tuple(derived)

    def inspect(self, target: Any) -> None:
        """Learn what takes numbers to tell: the constant entries, as of a correlation matrix."""
        if any(support.event_ndim for support in self._sets.values()):
            values = map_points(target.natural, scattered(target, np.full(4, 1.0)))
            rounding = 100 * np.finfo(target.natural.width).eps
            for name, support in self._sets.items():
                if support.event_ndim:
                    size = np.abs(values[name]).max(axis=0)
                    support.constant_entries = np.ptp(values[name], axis=0) <= rounding * size

    def split(self, x: jax.Array) -> dict[str, jax.Array]:
        return dict(zip(self._sets, self.layout.split(x), strict=True))

    def terms(self, data: Any, x: jax.Array) -> Terms:
        return _as_terms(self.evaluate(data, self.split(x)))

    def parts(self, data: Any, x: jax.Array) -> tuple[jax.Array, dict[str, Any]]:
        found = self.evaluate(data, self.split(x))
        log_density, parts = self.add_up(_as_terms(found), x)
        by_variable = found.priors | found.pointwise | found.factors
        self._order = list(by_variable)
        return log_density, parts | {"by_variable": by_variable, "observations": found.observations}

    def observed(self, data: Any) -> dict[str, np.ndarray]:
        return self.observations

    def blame(self, target: Any, x: np.ndarray) -> str | None:
        terms = map_points(target.part("by_variable"), x)
        return self.describe_failure({name: ~np.isfinite(terms[name]) for name in terms})

    def describe_failure(self, failing: dict[str, np.ndarray]) -> str | None:
        """The first variable with a term that is not finite, given the masks of such terms."""
        name = next((n for n in self._order if n in failing and failing[n].any()), None)
        if name is None:
            return None
        mask, given = failing[name], self.observations.get(name)
        index = tuple(np.argwhere(mask)[0])
        place = f" at index {entry_name('', index)} ({mask.sum()} of {mask.size} terms)"
        failure = f"The log density of '{name}' is not finite{place if index else ''}"
        if given is None or given.shape[: mask.ndim] != mask.shape:
            return f"{failure}. Check its parameters, and the data that it reads."
        found = np.asarray(given[index])
        value = "NaN" if np.isnan(found).any() else show(found)
        return (
            f"{failure}, where the observation is {value}. It must lie in the support, and the "
            "parameters there must be valid."
        )

    def data_gaps(self) -> list[str]:
        """Where the named data hold NaN."""
        arrays = self.numbers.arrays.items()
        gaps = (describe_non_finite(data_name(p), x) for p, x in arrays if np.isnan(x).any())
        return [f"Note that {gap}." for gap in gaps]


def _as_terms(found: Evaluation) -> Terms:
    priors, factors = list(found.priors.values()), list(found.factors.values())
    return Terms(found.values, found.jacobians, priors, found.pointwise, factors)


def scattered(target: Any, radii: np.ndarray, seed: int = 0) -> np.ndarray:
    """A point for each radius, around the target's start."""
    offsets = np.random.default_rng(seed).uniform(-1, 1, (len(radii), target.dimension))
    return target.points[0] + radii[:, None] * offsets


def discrete_latent(name: str, family: str, remedy: str) -> ModelError:
    return ModelError(
        f"'{name}' is a discrete latent variable ({family}), and only continuous ones carry over. "
        f"Observe it, sum it out with {remedy}, or write the model as a bj.Model."
    )


def require_matching_shapes(name: str, given: Shape, terms: Shape) -> None:
    """Refuse observations that meet every prediction, as a column does against a vector."""
    padded = (1,) * (len(terms) - len(given)) + given
    for own, size in zip(padded, terms, strict=False):
        if own == 1 and size > 1 and size in given:
            raise ModelError(
                f"The observations of '{name}' have shape {given}, and its distribution spreads "
                f"them to {terms}, so each is compared with every prediction. Flatten the column "
                "of shape (n, 1) with .ravel(). If all pairs are meant, broadcast the "
                "observations to that shape."
            )
