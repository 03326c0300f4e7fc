"""Maximum likelihood for mixtures by EM, from several starts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bayesjax.approximate import em_blocks
from bayesjax.approximate.clusters import Partition, partitions, subsample
from bayesjax.approximate.mixtures import BernoulliMixture, GaussianMixture
from bayesjax.arguments import in_range, seed_of, whole_number
from bayesjax.arrays import is_traced
from bayesjax.diagnostics.judged import Judged, warn_if_untrusted
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.numerics.calls import evaluate
from bayesjax.numerics.inputs import as_sample, as_shares

_STEPS_A_CALL = 64
_SCREENING_TOLERANCE = 1e-4
_SCREENING_ROWS = 2048


@dataclass(frozen=True)
class MixtureFit(Judged):
    """A mixture fitted by EM, with the log likelihood along the way and a verdict."""

    mixture: Any
    """A `GaussianMixture` or `BernoulliMixture`."""
    history: np.ndarray
    """The log likelihood at the start that won, and after each step."""
    verdict: Verdict

    @property
    def log_likelihood(self) -> float:
        return float(self.history[-1])

    @property
    def num_steps(self) -> int:
        return len(self.history) - 1

    def responsibilities(self, x: Any) -> np.ndarray:
        return self.mixture.responsibilities(x)


def gaussian_mixture(
    x: Any,
    components: int | GaussianMixture,
    *,
    key: Any = 0,
    weights: Any = None,
    covariance: str = "full",
    added_variance: float = 0.0,
    num_starts: int = 8,
    tolerance: float = 1e-6,
    max_steps: int = 2000,
) -> MixtureFit:
    """Fits a Gaussian mixture to `x`, of shape (n,) or (n, dimension).

    Args:
        components: Their number, or a mixture to start from, whose form of covariance is kept.
        weights: How many times each row counts.
        covariance: "full" or "diagonal".
        added_variance: Added to every variance, so that no component can collapse.
        num_starts: k-means partitions to try. Each gets a short run, and the best a full one.
        tolerance: EM stops once a step gains less log likelihood than this for each row.
    """
    if covariance not in ("full", "diagonal"):
        raise ModelError(f"covariance is {covariance!r}; it must be 'full' or 'diagonal'.")
    added = in_range("added_variance", added_variance, 0, 1e300, "finite and at least 0")
    data = _read(x, weights)
    centre = data.rows[0] + data.shares @ (data.rows - data.rows[0])
    data = data._replace(rows=data.rows - centre)
    variances = np.einsum("n,ni,ni->i", data.shares, data.rows, data.rows)
    least = em_blocks.variance_floor(variances)

    def begin(partition: Partition) -> GaussianMixture:
        spread = partition.variances + least + added
        spread = np.diag(spread) if covariance == "full" and len(spread) > 1 else spread
        return GaussianMixture(*partition[:2], np.stack([spread] * len(partition.weights)))

    def flaws(mixture: GaussianMixture) -> list[str]:
        return [] if added else _collapses(mixture.covariances, least)

    start = _as_start(components, GaussianMixture, data)
    if isinstance(start, GaussianMixture):
        start = replace(start, means=start.means - centre)
    fit = _fit(
        data, start, _Family(begin, flaws, least + added), key, num_starts, tolerance, max_steps
    )
    mixture = replace(fit.mixture, means=fit.mixture.means + centre)
    return warn_if_untrusted(replace(fit, mixture=mixture.shaped(data.event_shape)))


def bernoulli_mixture(
    x: Any,
    components: int | BernoulliMixture,
    *,
    key: Any = 0,
    weights: Any = None,
    num_starts: int = 8,
    tolerance: float = 1e-6,
    max_steps: int = 2000,
) -> MixtureFit:
    """Fits latent classes to rows of 0 and 1. The arguments are those of `gaussian_mixture`."""
    data = _read(x, weights)
    BernoulliMixture.check_values(data.rows)

    def begin(partition: Partition) -> BernoulliMixture:
        # A partition's means are often 0 or 1, which EM would be slow to leave.
        return BernoulliMixture(partition.weights, 0.1 + 0.8 * partition.means)

    start = _as_start(components, BernoulliMixture, data)
    family = _Family(begin, lambda _: [], np.zeros(data.rows.shape[1]))
    fit = _fit(data, start, family, key, num_starts, tolerance, max_steps)
    return warn_if_untrusted(replace(fit, mixture=fit.mixture.shaped(data.event_shape)))


class _Data(NamedTuple):
    rows: np.ndarray
    shares: np.ndarray
    total_weight: float
    event_shape: tuple[int, ...]


class _Family(NamedTuple):
    begin: Callable[[Partition], Any]
    flaws: Callable[[Any], list[str]]
    floor: np.ndarray


class _Run(NamedTuple):
    mixture: Any
    history: np.ndarray
    has_settled: bool


def _read(x: Any, weights: Any) -> _Data:
    x = as_sample("x", x)
    if is_traced((x, weights)):
        raise ModelError("A fit needs known data. Under jit or vmap, scan a mixture's em_step.")
    rows = x.reshape(len(x), -1)
    if weights is None:
        return _Data(rows, np.full(len(x), 1 / len(x)), len(x), x.shape[1:])
    shares = as_shares("weights", weights, (len(x),))
    return _Data(rows, shares, np.asarray(weights, float).sum(), x.shape[1:])


def _as_start(components: Any, kind: type, data: _Data) -> Any:
    if isinstance(components, kind):
        mixture: Any = components
        if mixture.event_shape != data.event_shape:
            raise ModelError(
                f"components is for points of shape {mixture.event_shape}, but those of x have "
                f"{data.event_shape}. Put one observation in each row of x."
            )
        return mixture.checked()
    if whole_number("components", components, 1) > len(data.rows):
        raise ModelError(f"components is {components}, but x has {len(data.rows)} rows. Lower it.")
    return int(components)


def _fit(
    data: _Data,
    start: Any,
    family: _Family,
    key: Any,
    num_starts: int,
    tolerance: float,
    max_steps: int,
) -> MixtureFit:
    tolerance = in_range("tolerance", tolerance, 0, np.inf, "at least 0")
    max_steps = whole_number("max_steps", max_steps, 1)
    num_starts = whole_number("num_starts", num_starts, 1)
    rng = np.random.default_rng(seed_of(key))
    count = start if isinstance(start, int) else len(start.weights)
    # The last part is the one that starts are tried on. Both go through one compiled program.
    parts, size = [(data.rows, data.shares)], max(_SCREENING_ROWS, 20 * count * data.rows.shape[1])
    if isinstance(start, int) and len(data.rows) > 2 * size:
        chosen, shares = subsample(rng, data.rows - data.shares @ data.rows, data.shares, size)
        parts.append((data.rows[chosen], shares))
    run = _runner(parts, count, family.floor)
    tried = [start]
    if isinstance(start, int):
        tried = [family.begin(found) for found in partitions(rng, *parts[-1], count, num_starts)]
    if len(tried) > 1:
        short = [run(-1, mixture, _SCREENING_TOLERANCE, _STEPS_A_CALL - 1) for mixture in tried]
        short.sort(key=lambda r: (bool(family.flaws(r.mixture)), -r.history[-1]))
        tried = [r.mixture for r in short if not family.flaws(r.mixture)] or [short[0].mixture]
    for mixture in tried:
        result = run(0, mixture, tolerance, max_steps)
        if not (problems := family.flaws(result.mixture)):
            break
    return _report(result, data.total_weight, problems)


def _report(result: _Run, count: float, problems: list[str]) -> MixtureFit:
    if not np.isfinite(result.history[-1]):
        raise ModelError(
            f"The log likelihood is {result.history[-1]}. Rescale x if it is huge, or start from "
            "components under which every row is possible."
        )
    history = count * result.history
    if not result.has_settled:
        problems.append(
            f"EM was still gaining {history[-1] - history[-2]:.2g} in log likelihood a step after "
            f"{len(history) - 1} steps. Raise max_steps, or fit fewer components."
        )
    return MixtureFit(result.mixture, history, Verdict(not problems, tuple(problems)))


def _collapses(covariances: np.ndarray, least: np.ndarray) -> list[str]:
    variances = covariances if covariances.ndim == 2 else covariances.diagonal(0, 1, 2)
    is_flat = ~(em_blocks.pivots(covariances) > 100 * (em_blocks.RIDGE * variances + least))
    if not is_flat.any():
        return []
    component, column = np.argwhere(is_flat)[0]
    return [
        f"Component {component} has collapsed: it has no spread of its own in column {column}, "
        "where the likelihood has no maximum. Fit fewer components, drop constant or dependent "
        "columns, or pass added_variance."
    ]


def _runner(parts: list[Any], num_components: int, floor: np.ndarray) -> Callable[..., _Run]:
    length = em_blocks.block_length(parts[0][0], num_components)
    blocks = [em_blocks.data_blocks(rows, length) for rows, _ in parts]
    shares = [em_blocks.in_blocks(shares[None], length)[:, 0] for _, shares in parts]
    ends = np.cumsum([len(part) for part in blocks])
    with jax.enable_x64(True):
        arrays = jax.device_put((np.concatenate(blocks), np.concatenate(shares), floor))

    def run(part: int, mixture: Any, tolerance: float, max_steps: int) -> _Run:
        history, last = np.zeros(0), [-np.inf, np.inf]
        while True:
            budget = min(max_steps + 1 - len(history), _STEPS_A_CALL)
            span = ends[part] - len(blocks[part]), ends[part]
            controls = np.array([*span, budget, tolerance, *last], float)
            scored, mixture, report = evaluate(_iterate, mixture, controls, *arrays)
            done, has_settled, *last = report[:4]
            history = np.append(history, report[4 : 4 + int(done)])
            if has_settled or len(history) > max_steps:
                return _Run(scored, history, bool(has_settled))

    return run


def _iterate(
    mixture: Any, controls: jax.Array, blocks: jax.Array, shares: jax.Array, floor: jax.Array
) -> Any:
    """Some steps. Gives the last mixture scored, the next one, and a packed report."""
    first, stop, budget = controls[:3].astype(int)
    tolerance, last_value, last_gain = controls[3:]

    def advance(state: Any) -> Any:
        done, _, before, earlier_gain, history, _, mixture = state
        value, following = em_blocks.step(mixture, blocks, shares, (first, stop), floor)
        gain = value - before
        # A small gain that grows is EM leaving a plateau.
        is_fading = (gain <= earlier_gain) | (gain < 1e-12)
        has_settled = (abs(gain) < tolerance) & is_fading | ~jnp.isfinite(value)
        return done + 1, has_settled, value, gain, history.at[done].set(value), mixture, following

    start = 0, False, last_value, last_gain, jnp.zeros(_STEPS_A_CALL), mixture, mixture
    *status, history, scored, following = lax.while_loop(
        lambda state: (state[0] < budget) & ~state[1], advance, start
    )
    return scored, following, jnp.concatenate([jnp.array(status, float), history])
