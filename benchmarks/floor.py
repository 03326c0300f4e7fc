"""How far a benchmark's runs of bayesjax are from the least time that their gradients allow."""

import time
from pathlib import Path
from statistics import median

import jax
import numpy as np

from bayesjax.cores import usable_cores
from benchmarks import command_line, markdown, posteriors
from benchmarks.contestants import OURS
from benchmarks.features.row import seconds_later
from benchmarks.figures import by_model
from benchmarks.markdown import number
from benchmarks.results import Results

_NUM_GRADIENTS = 200
_HEADER = (
    "Model",
    "Gradient, µs",
    "Its compile, s",
    "First answer over floor",
    "Steady over floor",
)


def bare_costs(posterior: posteriors.Posterior) -> tuple[float, float]:
    """The seconds that one gradient takes inside a compiled loop, and that the loop compiles in."""

    def loop(x: jax.Array, data: dict, count: int) -> tuple[jax.Array, jax.Array]:
        def step(_: int, carry: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            value, gradient = jax.value_and_grad(posterior.logdensity)(carry[0], data)
            return carry[0] + 1e-14 * gradient, carry[1] + value

        return jax.lax.fori_loop(0, count, step, (x, 0.0))

    start, data = jax.device_put((np.full(posterior.dimension, 0.1), posterior.data))
    began = time.perf_counter()
    program = jax.jit(loop).lower(start, data, 0).compile()
    compiling = time.perf_counter() - began
    many, none = (seconds_later(lambda n=n: program(start, data, n)) for n in (_NUM_GRADIENTS, 0))
    return (many - none) / _NUM_GRADIENTS, compiling


def main() -> None:
    parser = command_line.make_parser("benchmarks.floor", __doc__)
    parser.add_argument("results", type=Path, help="results.json of python -m benchmarks")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    rows = []
    for model, runs in by_model(Results.load(options.results).runs).items():
        gradient, compiling = bare_costs(posteriors.load(model))
        cells = [model, number(1e6 * gradient), number(compiling)]
        for kind, fixed in (("first", compiling), ("steady", 0.0)):
            ratios = [
                run.seconds
                / (fixed + run.gradients * gradient / min(usable_cores(), run.num_chains))
                for run in runs
                if (run.contestant, run.kind) == (OURS, kind) and run.finished
            ]
            cells.append(number(median(ratios) if ratios else None, "x"))
        rows.append(cells)
    markdown.publish(options.out / "floor.md", [markdown.table(_HEADER, rows)])


if __name__ == "__main__":
    main()
