"""The tests, thousands of chains and a batch of data sets, on JAX's default device.

Both float widths run, beside NumPyro and BlackJAX under vmap. Only irt_2pl needs data files. With
--small it skips the tests and is quick enough for a CPU, where it takes the same code path.
"""

import subprocess
import sys
from argparse import Namespace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from benchmarks import batches, command_line, markdown, posteriors, side_by_side
from benchmarks.contestants import ENSEMBLES, TIMED
from benchmarks.contestants.interface import Setup
from benchmarks.posteriors import simulated
from benchmarks.results import Results

_MODELS = {name: partial(posteriors.load, name) for name in ("logistic", "irt_2pl", "volatility")}
_MODELS["regression"] = partial(simulated.regression, num_rows=100, num_predictors=3)
_FULL = {"models": ("logistic", "irt_2pl", "volatility"), "chains": (1024, 16_384), "sets": 1000}
_SMALL = {"models": ("regression",), "chains": (64,), "sets": 16}
_PARTS = ("tests", "chains", "batch")


def main() -> None:
    options = _parse()
    results, sections = Results(options.out / "gpu.json"), []
    if "tests" in options.parts:
        root = Path(__file__).parents[1]
        status = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=root).returncode
        sections += ["## Tests", f"The test suite {'failed' if status else 'passed'}."]
    if "chains" in options.parts:
        _run_chains(options, results)
    if "batch" in options.parts and find_spec("numpyro"):
        sections += ["## A batch of data sets, at equal ESS", _batch_table(options)]
    page = side_by_side.page("Chains on one device", results)
    markdown.publish(options.out / "gpu.md", [*page, *sections])


def _run_chains(options: Namespace, results: Results) -> None:
    contestants = command_line.keep_installed(options.contestants)
    absent = set(posteriors.NAMES) - set(posteriors.available())
    models = command_line.keep_present(options.models, list(set(_MODELS) - absent), "no data")
    for num_chains, dtype, model in product(options.chains, options.dtypes, models):
        setup = Setup(
            options.draws, num_chains, dtype, vectorised=True, exact_starts=False, on_device=True
        )
        for run in side_by_side.compare(
            contestants, model, _MODELS[model], setup, options.time_limit
        ):
            command_line.record(results, run)


def _batch_table(options: Namespace) -> str:
    cells = [
        [row.feature, row.size, *map(markdown.number, (row.ours, row.theirs, row.ratio))]
        for dtype in options.dtypes
        for row in batches.rows(options.sets, 4, dtype, on_device=True)
    ]
    return markdown.table(["Call", "Size", "Ours, s", "NumPyro, s", "Ratio"], cells, 2)


def _parse() -> Namespace:
    parser = command_line.make_parser("benchmarks.gpu", __doc__)
    command_line.add_contestants(parser, (*TIMED, *ENSEMBLES), time_limit=300)
    command_line.add_subset(parser, "--parts", _PARTS, "what to run")
    command_line.add_subset(parser, "--models", tuple(_MODELS), "posteriors to sample")
    command_line.add_subset(parser, "--dtypes", ("float32", "float64"), "float widths")
    command_line.add_count(parser, "--draws", 100, "draws for each chain")
    parser.add_argument("--sets", type=command_line.positive_int, help="data sets in the batch")
    parser.add_argument("--chains", type=command_line.positive_int, nargs="+", help="chain counts")
    parser.add_argument("--small", action="store_true", help="a small posterior and few chains")
    is_small = "--small" in sys.argv
    parser.set_defaults(**_SMALL if is_small else _FULL, parts=_PARTS[is_small:])
    return parser.parse_args()


if __name__ == "__main__":
    main()
