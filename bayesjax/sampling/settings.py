"""Checking the arguments that decide a run's draws."""

from typing import Any

import jax

from bayesjax.adaptation.step_size import TARGET_ACCEPTANCE, check_target
from bayesjax.arguments import seed_of, whole_number
from bayesjax.errors import ModelError
from bayesjax.sampling.hosts import is_alone
from bayesjax.sampling.sampler import Settings


def check_settings(
    key: Any,
    num_starts: int | None,
    *,
    method: str = "auto",
    num_chains: int | None = None,
    num_warmup: int | None = None,
    metric: str = "auto",
    target_acceptance: float = TARGET_ACCEPTANCE,
    thin: int = 1,
    num_devices: int | None = None,
) -> Settings:
    check_target(target_acceptance)
    return Settings(
        method=method,
        num_chains=_count_chains(num_chains, num_starts),
        num_warmup=None if num_warmup is None else whole_number("num_warmup", num_warmup, 0),
        seed=seed_of(key),
        exact_starts=num_starts is not None,
        metric=metric,
        target_acceptance=float(target_acceptance),
        thin=whole_number("thin", thin, 1),
        num_devices=_count_devices(num_devices),
    )


def _count_chains(num_chains: int | None, num_starts: int | None) -> int:
    if num_chains is None:
        return num_starts or 4
    count = whole_number("num_chains", num_chains, 1)
    if num_starts not in (None, count):
        raise ModelError(
            f"num_chains is {count}, but starts holds {num_starts} along its first axis. Give one "
            "start for each chain, or leave num_chains out."
        )
    return count


def _count_devices(num_devices: int | None) -> int:
    present = jax.device_count()
    if num_devices is None:
        # On one host's CPU, threads beat lanes that run side by side.
        return 0 if jax.default_backend() == "cpu" and is_alone() else present
    count = whole_number("num_devices", num_devices, 1)
    if count > present or (count < present and not is_alone()):
        raise ModelError(
            f"num_devices is {count}, and JAX has {present}. Ask for no more than that, and on "
            "several hosts leave it out."
        )
    return count
