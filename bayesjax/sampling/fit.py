"""The result of `sample`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from numpy.typing import ArrayLike

from bayesjax.arguments import whole_number
from bayesjax.diagnostics.blocks import map_parameters
from bayesjax.diagnostics.judged import Judged, warn_if_untrusted
from bayesjax.diagnostics.mapped import is_mapped
from bayesjax.diagnostics.summary import Summary, summarize
from bayesjax.diagnostics.verdict import Verdict
from bayesjax.errors import ModelError
from bayesjax.models.precision import computing_in
from bayesjax.models.target import Target
from bayesjax.sampling import hosts, judging
from bayesjax.sampling.keeping import POSITION, Keep, Keeper, tree_from
from bayesjax.sampling.length import Length
from bayesjax.sampling.methods import find_method
from bayesjax.sampling.progress import Progress
from bayesjax.sampling.running import make_record
from bayesjax.sampling.storage.files import write_arrays
from bayesjax.sampling.storage.journal import Journal
from bayesjax.sampling.storage.record import Record, describe, pack
from bayesjax.trees import map_leaves


class Fit(Judged):
    """Posterior draws, how they were made, and whether to trust them."""

    def __init__(self, record: Record, target: Target | None, keep: Keep = None) -> None:
        self._record, self._target, self._keep = record, target, keep

    @cached_property
    def draws(self) -> Any:
        """The parameters' pytree, with NumPy leaves (chain, draw, ...) on the natural scale."""
        record = self._record
        if record.keep is None and self._target is not None:
            if not record.paths:
                return self.constrain(self.unconstrained)
            stored = {record.paths[name]: x for name, x in record.draws.items()}
            structure = self.constrain(self.unconstrained[:1, :1])
            return map_leaves(lambda path, _: stored[path], structure)
        return tree_from({record.paths[name]: x for name, x in record.draws.items()})

    @cached_property
    def named_draws(self) -> dict[str, np.ndarray]:
        """The leaves of `draws`, under the names that tables and plots show."""
        return self._record.named_draws(self._target, self.draws)

    @cached_property
    def stats(self) -> dict[str, np.ndarray]:
        """A (chain, draw) array for `log_density` and for what the kernel reports.

        With `keep=[]`, they cover only the first draws of a long run.
        """
        return self._record.stats

    @property
    def unconstrained(self) -> np.ndarray:
        """The draws as the kernel sees them, (chain, draw, dimension)."""
        if POSITION not in self._record.columns:
            raise ModelError("This needs whole draws, and the fit was made with keep=. Drop that.")
        return self._record.columns[POSITION]

    @cached_property
    def mean(self) -> dict[str, np.ndarray]:
        """Of every variable by name, kept or not."""
        if moments := self._record.moments:
            return {name: running.mean for name, running in moments.items()}
        return {name: _over_draws(np.mean, x) for name, x in self.named_draws.items()}

    @cached_property
    def sd(self) -> dict[str, np.ndarray]:
        """Of every variable by name, kept or not."""
        if moments := self._record.moments:
            return {name: running.variance**0.5 for name, running in moments.items()}
        return {name: _over_draws(np.std, x) for name, x in self.named_draws.items()}

    @property
    def num_gradients(self) -> int:
        """Every gradient computed, with warm-up, discarded draws and idle lanes."""
        return self._record.report.num_gradients

    @property
    def num_warmup(self) -> int:
        """The transitions of each chain before its first kept draw."""
        return self._record.report.num_warmup

    @property
    def num_superchains(self) -> int | None:
        """For `bj.diagnostics.nested_rhat`, or None where that would not be valid."""
        return self._record.report.num_superchains

    @property
    def updates(self) -> dict[str, str]:
        """What ran on each variable."""
        return self._record.report.updates

    @cached_property
    def verdict(self) -> Verdict:  # type: ignore[override]
        """`converged` and `problems` together, printable. Worked out on first use."""
        return _verdicts([self], self._own_devices)[0]

    @property
    def _own_devices(self) -> Mesh | None:
        """A later request may come from one host alone, so it must not wait for the others."""
        return hosts.mesh_of(self._record.settings.num_devices, is_local=True)

    @cached_property
    def _self_contained(self) -> Record:
        """The record, with all that the verdict takes from the target."""
        record, target = self._record, self._target
        if target is None:
            return record
        return record.parted_from(target, judging.precision_problems(target, record))

    def summary(self, probs: Sequence[float] | None = None) -> Summary:
        """Mean, spread, the quantiles at `probs` and the diagnostics of every kept scalar."""
        if not self.named_draws:
            raise ModelError("The fit kept no draws to summarise. See fit.mean and fit.sd.")
        return summarize(self.named_draws, probs, self._own_devices)

    def to_arviz(
        self,
        *,
        dims: Mapping[str, Any] | None = None,
        coords: Mapping[str, Any] | None = None,
        groups: str | Sequence[str] | None = None,
        key: int | jax.Array = 0,
    ) -> Any:
        """A `DataTree` for ArviZ 1, or an `InferenceData` for ArviZ 0.

        `dims` names each variable's axes, and `coords` labels those. `groups` are by default all
        that the fit can give, and `key` draws the predictive ones.
        """
        from bayesjax.evaluation.to_arviz import to_arviz

        return to_arviz(self, dims, coords, groups, key)

    @property
    def is_whole(self) -> bool:
        """False if `keep` left the fit without `unconstrained`."""
        return POSITION in self._record.columns

    @property
    def has_model(self) -> bool:
        """False for a fit that was loaded without its model."""
        return self._target is not None

    @property
    def target(self) -> Target:
        """The traced model and its data."""
        if self._target is None:
            raise ModelError(
                "This needs the model, which a stored fit does not hold. Pass it as you did to "
                "sample: bj.load(path, model, data=data)."
            )
        return self._target

    def constrain(self, positions: ArrayLike) -> Any:
        """The parameters' pytree from the kernel's positions, (..., dimension)."""
        return self.target.constrain(positions)

    @cached_property
    def kernel(self) -> Any:
        """The frozen kernel, on the flat unconstrained vector."""
        plain = jax.tree.map(_as_python_scalar, self._parts[0])
        return self._on_device(plain)

    @cached_property
    def states(self) -> Any:
        """The chains' last states. `bj.run(fit.kernel, fit.states, key, n)` continues them."""
        return self._on_device(self._parts[1])

    @cached_property
    def _parts(self) -> tuple[Any, Any]:
        settings = self._record.settings
        build = find_method(settings.method).build
        with (
            computing_in(self.target.dtype),
            build(self.target, settings, Progress(False), Journal()) as sampler,
        ):
            sampler.restore(self._record.snapshot)
            return sampler.parts()

    def _on_device(self, tree: Any) -> Any:
        # JAX arrays keep their width, where a float32 trace would round NumPy ones for good.
        with computing_in(self.target.dtype):
            return jax.tree.map(lambda x: jax.device_put(x) if type(x) is np.ndarray else x, tree)

    def extend(self, num_draws: int, *, progress: bool = True, check: bool = True) -> "Fit":
        """A new fit in memory, with `num_draws` more in each chain from the same frozen kernel."""
        record = self._record
        total = record.num_draws + whole_number("num_draws", num_draws, 1)
        length = Length(total, None, total)
        longer = make_record(
            self.target, record.settings, length, self._keep, progress, None, record
        )
        fit = Fit(longer, self.target, self._keep)
        judge_across_hosts(fit, check)
        return warn_if_untrusted(fit) if check else fit

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one .npz file, at exactly `path`, for `bj.load`. It holds no code and no data."""
        record = self._self_contained
        if record.keep is None and not record.paths:
            keeper = Keeper(self.target, None)
            columns = record.columns | keeper.draws_of(self.draws)
            record = replace(record, columns=columns, paths=keeper.paths)
        description, groups = describe(record)
        write_arrays(
            Path(path).expanduser(), pack(description, groups | {"columns": record.columns})
        )

    def __repr__(self) -> str:
        report = self._record.report
        chains, draws = self._record.settings.num_chains, self._record.num_draws
        cost = f"; {report.num_gradients:,} gradients" * bool(report.num_gradients)
        lines = [f"Fit: {chains:,} chains of {draws:,} draws ({report.description}{cost})"]
        if len(set(report.updates.values())) > 1:
            lines += [f"  {name}: {update}" for name, update in report.updates.items()]
        return "\n".join([*lines, str(self.verdict)])


def judge_fits(fits: Sequence[Fit]) -> None:
    """Works out their verdicts together, which for small fits is quicker."""
    for fit, verdict in zip(fits, _verdicts(fits, fits[0]._own_devices), strict=True):
        fit.verdict = verdict


def judge_across_hosts(fit: Fit, check: bool) -> None:
    """Shares the work of a verdict that every host wants. Each must call this."""
    if not hosts.is_alone() and hosts.from_each(bool(check)).all():
        fit.verdict = _verdicts([fit], hosts.mesh_of(fit._record.settings.num_devices))[0]


def _verdicts(fits: Sequence[Fit], mesh: Mesh | None) -> list[Verdict]:
    return judging.judge_records([(fit._self_contained, fit.named_draws) for fit in fits], mesh)


def _over_draws(reduce: Callable[..., Any], x: np.ndarray) -> np.ndarray:
    if is_mapped(x):
        return map_parameters(lambda rows: reduce(rows, axis=(1, 2)), x)
    return reduce(x, axis=(0, 1), dtype=float)


def _as_python_scalar(leaf: Any) -> Any:
    """Tuning values then read plainly, and follow the width of the states."""
    return leaf.item() if type(leaf) is np.ndarray and not leaf.ndim else leaf
