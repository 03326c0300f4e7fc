"""The record of one run, and the JSON file that collects them."""

import json
import os
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, Literal

# "first" is the first call in a fresh process, verdict included. "later" is another call of that
# length. "steady" is a long later call. Only "first" may compile.
Kind = Literal["first", "later", "steady"]
Status = Literal["ok", "not converged", "disagrees", "cut off", "crashed"]

_PACKAGES = ("bayesjax", "jax", "jaxlib", "numpy", "blackjax", "numpyro", "nutpie", "arviz")


@dataclass(frozen=True)
class Run:
    """One call of one contestant. It counts only if its status is "ok".

    A measure is None where the run did not finish, or the contestant does not give it.
    """

    model: str
    contestant: str
    kind: Kind
    seed: int
    num_draws: int
    status: Status
    num_chains: int = 4
    dtype: str = "float64"
    device: str | None = None
    seconds: float | None = None
    compile_seconds: float | None = None
    gradients: int | None = None
    warmup_gradients: int | None = None
    ess: float | None = None
    rhat: float | None = None
    z_mean: float | None = None
    z_spread: float | None = None
    verdict: bool | None = None
    bytes_beyond_draws: int | None = None

    @property
    def counts(self) -> bool:
        return self.status == "ok"

    @property
    def finished(self) -> bool:
        return self.status not in ("cut off", "crashed")


def describe_environment() -> dict[str, Any]:
    """Versions and hardware, with nothing that names this machine."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {"processor": _processor(), "cores": cores, "versions": versions}


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1, allow_nan=False) + "\n")


@dataclass
class Results:
    """Runs, saved to `path` as each arrives so that an interrupted benchmark loses nothing."""

    path: Path
    environment: dict[str, Any] = field(default_factory=describe_environment)
    runs: list[Run] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path) -> "Results":
        content = json.loads(path.read_text())
        return cls(path, content["environment"], [Run(**run) for run in content["runs"]])

    def add(self, run: Run) -> None:
        self.runs.append(run)
        runs = [asdict(run) for run in self.runs]
        write_json(self.path, {"environment": self.environment, "runs": runs})
