"""Automatic Gibbs beside JAGS, in seconds for 1000 effective draws of the slowest top parameter.

Ours is a whole repeat call of `bj.sample`, with its tracing and warm-up and with every variable
kept. JAGS is timed over its updates alone, and keeps only the top parameters.
"""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import bayesjax as bj
from bayesjax import distributions as dist
from bayesjax.cores import usable_cores
from benchmarks.features.row import Row, seconds_later

_CHAINS, _JAGS_WARMUP = 4, 200


class Case(NamedTuple):
    model: Any
    data: dict[str, Any]
    bugs: str
    top: tuple[str, ...]
    num_draws: int = 10_000


def normal_hierarchy(groups: int) -> Case:
    random, group = np.random.default_rng(0), np.repeat(np.arange(groups), 20)
    model = bj.Model(
        mu=dist.Normal(0, 10),
        between=dist.Gamma(1, 1),
        within=dist.Gamma(1, 1),
        theta=lambda mu, between: dist.Normal(mu, between**-0.5).iid(groups),
        y=lambda theta, within, group: dist.Normal(theta[group], within**-0.5),
    )
    bugs = f"""mu ~ dnorm(0, 0.01); between ~ dgamma(1, 1); within ~ dgamma(1, 1)
        for (j in 1:{groups}) {{ theta[j] ~ dnorm(mu, between) }}
        for (i in 1:length(y)) {{ y[i] ~ dnorm(theta[group[i] + 1], within) }}"""
    y = random.normal(random.normal(size=groups)[group])
    return Case(model, {"y": y, "group": group}, bugs, ("mu", "between", "within"))


def poisson_hierarchy(groups: int) -> Case:
    random, group = np.random.default_rng(0), np.repeat(np.arange(groups), 20)
    model = bj.Model(
        rate=dist.Gamma(1, 1),
        theta=lambda rate: dist.Gamma(2, rate).iid(groups),
        y=lambda theta, hours, group: dist.Poisson(theta[group] * hours),
    )
    bugs = f"""rate ~ dgamma(1, 1)
        for (j in 1:{groups}) {{ theta[j] ~ dgamma(2, rate) }}
        for (i in 1:length(y)) {{ y[i] ~ dpois(theta[group[i] + 1] * hours[i]) }}"""
    hours = random.uniform(0.5, 2, len(group))
    y = random.poisson(random.gamma(2, size=groups)[group] * hours)
    return Case(model, {"y": y, "hours": hours, "group": group}, bugs, ("rate",))


def mixture(size: int) -> Case:
    random = np.random.default_rng(0)
    model = bj.Model(
        weights=lambda ones: dist.Dirichlet(ones),
        mu=lambda centres: dist.Normal(centres, 1),
        tau=dist.Gamma(2, 2).iid(3),
        z=lambda weights: dist.Categorical(weights).iid(size),
        y=lambda mu, tau, z: dist.Normal(mu[z], tau[z] ** -0.5),
    )
    bugs = """weights ~ ddirch(ones)
        for (k in 1:3) { mu[k] ~ dnorm(centres[k], 1); tau[k] ~ dgamma(2, 2) }
        for (i in 1:length(y)) { z[i] ~ dcat(weights); y[i] ~ dnorm(mu[z[i]], tau[z[i]]) }"""
    y = random.normal(4 * random.integers(-1, 2, size))
    data = {"y": y, "ones": np.ones(3), "centres": np.array([-3.0, 0.0, 3.0])}
    return Case(model, data, bugs, ("weights", "mu", "tau"), 3000)


def _per_thousand(seconds: float, draws: np.ndarray) -> float:
    return 1000 * seconds / float(bj.diagnostics.ess_bulk(draws).min())


def ours(case: Case) -> float:
    options: dict[str, Any] = {"data": case.data, "method": "gibbs", "check": False}
    draws: dict[str, np.ndarray] = {}
    seconds = seconds_later(
        lambda: draws.update(bj.sample(case.model, num_draws=case.num_draws, **options).draws)
    )
    top = [draws[name].reshape(_CHAINS, case.num_draws, -1) for name in case.top]
    return _per_thousand(seconds, np.concat(top, axis=-1))


def _run_jags(case: Case, seeds: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """One process, with a chain for each seed."""
    script = ['model in "model.bug"', 'data in "data.R"', f"compile, nchains({len(seeds)})"]
    columns = (f'"{n}" <- c({", ".join(map(str, x.tolist()))})\n' for n, x in case.data.items())
    files = {"model.bug": f"model {{\n{case.bugs}\n}}", "data.R": "".join(columns)}
    for chain, seed in enumerate(seeds, 1):
        files[f"seed{chain}.R"] = (
            f'".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- {seed}\n'
        )
        script.append(f'parameters in "seed{chain}.R", chain({chain})')
    # The times at which it writes two small files bracket its updates.
    script += ["initialize", 'parameters to "before.R"', f"update {_JAGS_WARMUP}"]
    script += [f"monitor {name}" for name in case.top]
    script += [f"update {case.num_draws}", 'parameters to "after.R"', "coda *", "exit\n"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for file, text in {**files, "script": "\n".join(script)}.items():
            (folder / file).write_text(text)
        subprocess.run(["jags", "script"], cwd=folder, check=True, stdout=subprocess.PIPE)
        seconds = (folder / "after.R").stat().st_mtime - (folder / "before.R").stat().st_mtime
        chains = [np.loadtxt(path)[:, 1] for path in sorted(folder.glob("CODAchain*.txt"))]
    return seconds, [chain.reshape(-1, case.num_draws).T for chain in chains]


def jags(case: Case) -> float:
    shares = np.array_split(np.arange(1, _CHAINS + 1), min(usable_cores(), _CHAINS))
    with ThreadPoolExecutor(len(shares)) as pool:
        runs = list(pool.map(lambda seeds: _run_jags(case, seeds), shares))
    draws = np.stack([chain for _, chains in runs for chain in chains])
    return _per_thousand(max(seconds for seconds, _ in runs), draws)


def rows() -> Iterator[Row]:
    if not shutil.which("jags"):
        return
    for feature, build, unit, sizes in (
        ("normal hierarchy", normal_hierarchy, "groups of 20", (20, 200)),
        ("Poisson-gamma hierarchy", poisson_hierarchy, "groups of 20", (20, 200)),
        ("mixture with labels", mixture, "points", (100, 1000)),
    ):
        for size in sizes:
            case = build(size)
            yield Row(f"Gibbs, {feature}", f"{size} {unit}", "JAGS", ours(case), jags(case), 5)
