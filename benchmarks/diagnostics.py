"""R-hat, bulk ESS and tail ESS against ArviZ: how long they take, and how far they differ."""

import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Any

import numpy as np
from scipy.signal import lfilter

from bayesjax import diagnostics
from benchmarks import command_line, markdown
from benchmarks.markdown import number
from benchmarks.results import describe_environment, write_json

_SHAPE = (4, 1000)


def main() -> None:
    parser = command_line.make_parser("benchmarks.diagnostics", __doc__)
    command_line.add_count(parser, "--parameters", 1000, "parameters, each with 4 x 1000 draws")
    command_line.add_count(parser, "--repeats", 3, "timings to take the median of")
    options = parser.parse_args()
    if not find_spec("arviz"):
        sys.exit("This comparison needs ArviZ: pip install arviz")
    draws = autocorrelated_draws(options.parameters)
    rows = {name: _compare(*pair, options.repeats) for name, pair in pairs(draws).items()}
    environment = describe_environment()
    content = {"environment": environment, "shape": draws.shape, "diagnostics": rows}
    write_json(options.out / "diagnostics.json", content)
    title = f"# Diagnostics of {' x '.join(map(str, draws.shape))} draws"
    sections = [title, markdown.environment_line(environment), _table(rows)]
    markdown.publish(options.out / "diagnostics.md", sections)


def autocorrelated_draws(num_parameters: int) -> np.ndarray:
    """AR(1) chains, from antithetic to slowly mixing: the cost of an ESS can depend on that."""
    rng = np.random.default_rng(0)
    correlations = np.linspace(-0.3, 0.9, num_parameters)
    return np.stack([lfilter([1], [1, -rho], rng.normal(size=_SHAPE)) for rho in correlations], -1)


def pairs(draws: np.ndarray) -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    import arviz
    import xarray

    dataset = xarray.Dataset({"x": (("chain", "draw", "parameter"), draws)})
    # ArviZ 1 takes other quantiles by default than ArviZ 0 and the paper do.
    tail = partial(arviz.ess, dataset, method="tail", prob=(0.05, 0.95))
    return {
        "R-hat": (partial(diagnostics.rhat, draws), partial(arviz.rhat, dataset)),
        "Bulk ESS": (partial(diagnostics.ess_bulk, draws), partial(arviz.ess, dataset)),
        "Tail ESS": (partial(diagnostics.ess_tail, draws), tail),
    }


def _compare(ours: Callable[[], Any], theirs: Callable[[], Any], repeats: int) -> dict[str, float]:
    difference = np.max(np.abs(ours() / theirs()["x"].values - 1))  # also warms both up
    return {
        "bayesjax_seconds": median(_seconds(ours) for _ in range(repeats)),
        "arviz_seconds": median(_seconds(theirs) for _ in range(repeats)),
        "relative_difference": float(difference),
    }


def _seconds(function: Callable[[], Any]) -> float:
    began = time.perf_counter()
    function()
    return time.perf_counter() - began


def _table(rows: dict[str, dict[str, float]]) -> str:
    def cells(name: str, parts: list[dict[str, float]]) -> list[str]:
        ours = sum(part["bayesjax_seconds"] for part in parts)
        theirs = sum(part["arviz_seconds"] for part in parts)
        difference = max(part["relative_difference"] for part in parts)
        return [name, number(ours), number(theirs), number(theirs / ours, "x"), f"{difference:.1e}"]

    header = ["Diagnostic", "bayesjax, s", "ArviZ, s", "Ratio", "Largest relative difference"]
    each = [cells(name, [row]) for name, row in rows.items()]
    return markdown.table(header, [*each, cells("All three", list(rows.values()))])


if __name__ == "__main__":
    main()
